# @package _global_
defaults:
  - override /loss: cross_entropy
  - override /augment: crop

task: classification
recipe:  # what `auto` means for this task
  encoder: mobilenetv3_large_100.ra_in1k
  batch_size: [16, 512]  # the least and the most
  length: 900            # epochs are this over the square root of the training images,
  epochs: [4, 60]        # within these limits
  averaging: 0.0
  min_stride: 16         # unused: the head pools the last map
