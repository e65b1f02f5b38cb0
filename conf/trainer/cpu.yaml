defaults:
  - default
  - _self_

accelerator: cpu
