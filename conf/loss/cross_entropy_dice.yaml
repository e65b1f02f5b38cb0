# For masks, where rare classes would otherwise drown.
defaults:
  - cross_entropy
  - _self_

label_smoothing: 0.0
balance: 0.25
dice: 1.0
