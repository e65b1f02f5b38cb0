# One layer from the pixels to the outputs. For whole-image tasks.
defaults:
  - light
  - _self_

encoder: linear
pretrained: false
