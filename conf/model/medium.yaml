# For a many-core CPU, or any GPU.
defaults:
  - light
  - _self_

encoder: efficientnet_b0.ra_in1k
max_stride: 32
width: 96
