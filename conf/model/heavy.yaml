# For a GPU, and much data.
defaults:
  - light
  - _self_

encoder: resnet50.a1_in1k
max_stride: 32
width: 128
lr_factor: 0.2  # the full rate scored lower on validation
