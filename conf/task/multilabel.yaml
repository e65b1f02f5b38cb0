# @package _global_
defaults:
  - classification
  - _self_

task: multilabel
recipe:
  module: cv_pipeline.tasks.multilabel.MultilabelModule
