# @package _global_
defaults:
  - override /augment: none

task: anomaly
loss: null
recipe:  # how this task trains, and what `auto` means for it
  module: cv_pipeline.tasks.anomaly.AnomalyModule
  scorer: null           # a class of your own in place of the built-in one
  encoder: mobilenetv3_large_100.ra_in1k
  transformer: vit_small_patch14_dinov2.lvd142m  # what model=auto may choose
  frozen: 0              # unused: no layer is trained
  batch_size: [8, 16]    # the least and the most
  length: 1              # one pass over the good images
  epochs: [1, 1]
  averaging: 0.0
  min_stride: 8          # halved for inputs of 128 pixels or less
