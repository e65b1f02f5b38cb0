# The default for classification.
defaults:
  - none
  - _self_

zoom: [1.0, 1.3]
stretch: 0.1
flip_horizontal: 0.5
brightness: 0.1
contrast: 0.1
saturation: 0.1
