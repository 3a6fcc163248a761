# wandb sweep experiments/sweep.yaml, and then `wandb agent` on each GPU.
# It is a grid with the model as one axis, so every model gets the same trials.
method: grid
metric: {name: val/CIDEr-D, goal: maximize}
parameters:
  recipe: {values: [transformer, aoanet, updown, hsplan]}
  captioner.lr: {values: [0.0001, 0.0002, 0.0004]}
  model.dropout: {values: [0.1, 0.3]}
command: [captionplan, trial, --data, data/coco, --run, runs/sweep, "${args_no_hyphens}"]
