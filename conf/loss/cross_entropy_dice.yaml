# For masks, where rare classes would otherwise drown.
defaults:
  - mixture
  - _self_

cross_entropy: 1.0
dice: 1.0
balance: auto  # 0.25, or 0 with data.crop, whose windows favour rare classes already
