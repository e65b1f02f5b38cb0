# For a GPU, and much data.
defaults:
  - light
  - _self_

encoder: convnext_tiny.in12k_ft_in1k
max_stride: 32
width: 128
lr_factor: 0.2  # a large pretrained encoder scores higher at gentle rates
