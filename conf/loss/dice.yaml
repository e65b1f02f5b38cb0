defaults:
  - mixture
  - _self_

dice: 1.0
