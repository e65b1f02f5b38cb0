# Blocks of convolution and pooling. For any task.
defaults:
  - light
  - _self_

encoder: convnet
pretrained: false
depth: 4   # blocks
width: 32  # channels of the second block, and of the FPN and the head
