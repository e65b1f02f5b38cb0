# @package _global_
defaults:
  - override /loss: cross_entropy_dice
  - override /augment: zoom

task: segmentation
recipe:  # how this task trains, and what `auto` means for it
  module: cv_pipeline.tasks.segmentation.SegmentationModule
  scorer: null           # a class of your own in place of the built-in one
  encoder: mobilenetv3_large_100.ra_in1k
  transformer: vit_small_patch14_dinov2.lvd142m  # what model=auto may choose
  frozen: 8
  batch_size: [4, 16]    # the least and the most
  length: 600            # epochs are this over the square root of the training images,
  epochs: [8, 150]       # within these limits
  averaging: 0.15
  min_stride: 4          # halved for inputs of 128 pixels or less
