# @package _global_
defaults:
  - detection
  - _self_

task: instance_segmentation
