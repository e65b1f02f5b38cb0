# The default for detection and segmentation.
defaults:
  - none
  - _self_

zoom: [0.75, 1.4]
stretch: 0.1
shift: 0.05
window: auto
flip_horizontal: auto
brightness: 0.2
contrast: 0.2
saturation: 0.2
