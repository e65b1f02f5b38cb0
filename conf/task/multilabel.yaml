# @package _global_
defaults:
  - classification
  - _self_
  - override /augment: whole

task: multilabel
recipe:
  module: cv_pipeline.tasks.multilabel.MultilabelModule
