# @package _global_
defaults:
  - classification
  - _self_
  - override /loss: huber
  - override /augment: none  # a flip, a crop or a change of brightness might change the answer

task: regression
recipe:
  module: cv_pipeline.tasks.regression.RegressionModule
