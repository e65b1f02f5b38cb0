defaults:
  - mixture
  - _self_

huber: 1.0
