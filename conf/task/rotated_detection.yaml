# @package _global_
defaults:
  - detection
  - _self_

task: rotated_detection
