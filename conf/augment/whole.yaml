# The default for classes. Nothing leaves the view, since any part may be what a label is about.
defaults:
  - none
  - _self_

zoom: [0.8, 1.0]
move: 0.5
flip_horizontal: auto
