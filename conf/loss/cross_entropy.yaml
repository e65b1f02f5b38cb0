defaults:
  - mixture
  - _self_

cross_entropy: 1.0
label_smoothing: 0.1
