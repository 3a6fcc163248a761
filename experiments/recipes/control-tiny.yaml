# As control-coco-small, for the scenes of `captionplan synth`.
extends: transformer-text-tiny
decoding:
  beam: 3
  length_penalty: 1.0
