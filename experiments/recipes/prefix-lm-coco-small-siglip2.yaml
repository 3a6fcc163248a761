# A frozen SmolLM2-135M, which is downloaded, behind a small network that maps the photo to a prefix.
seed: 0
backbone: siglip2
stages: [captioner]
model:
  name: captionplan.models.baselines.prefix_lm:PrefixLM
  width: 1024
captioner:
  epochs: 1
  batch_size: 4
  lr: 1.0e-3
  warmup_steps: 20
  schedule: cosine
  clip_norm: 5
