# @package _global_
defaults:
  - override /loss: cross_entropy
  - override /augment: whole

task: classification
recipe:  # how this task trains, and what `auto` means for it
  module: cv_pipeline.tasks.classification.ClassificationModule
  scorer: null           # a class of your own in place of the built-in one
  encoder: mobilenetv3_large_100.ra_in1k
  transformer: vit_small_patch14_dinov2.lvd142m  # what model=auto may choose
  frozen: 8
  batch_size: [16, 512]  # the least and the most
  length: 900            # epochs are this over the square root of the training images,
  epochs: [4, 60]        # within these limits
  averaging: 0.0
  min_stride: 16         # unused: the head pools the last map
