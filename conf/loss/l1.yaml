defaults:
  - mixture
  - _self_

l1: 1.0
