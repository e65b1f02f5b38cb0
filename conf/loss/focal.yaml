defaults:
  - mixture
  - _self_

focal: 1.0
