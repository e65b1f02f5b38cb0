# Two CPU processes, to try what several GPUs would do.
defaults:
  - cpu
  - _self_

devices: 2
