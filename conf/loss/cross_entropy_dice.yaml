# For masks, where rare classes would otherwise drown.
defaults:
  - mixture
  - _self_

cross_entropy: 1.0
dice: 1.0
balance: 0.25
