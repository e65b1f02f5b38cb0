# @package _global_
# A whole recipe under one name: cv-pipeline train experiment=overhead data.root=DIR
defaults:
  - override /augment: overhead
  - override /optimizer: adamw

augment:
  brightness: 0.1
optimizer:
  lr: 2e-3
