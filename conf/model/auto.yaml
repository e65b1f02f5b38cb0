# The best network that the data and the time allow. See docs/models.md.
defaults:
  - light
  - _self_

choose: true
