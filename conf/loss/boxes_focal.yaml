defaults:
  - boxes
  - _self_

gamma: 2.0
