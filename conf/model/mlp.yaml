# A multilayer perceptron on the pixels. For whole-image tasks.
defaults:
  - light
  - _self_

encoder: mlp
pretrained: false
depth: 2    # hidden layers
width: 128  # units in each
