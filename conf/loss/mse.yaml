defaults:
  - mixture
  - _self_

mse: 1.0
