# The default for classification. It leaves colours alone: they are often what tells the classes apart.
defaults:
  - none
  - _self_

zoom: [1.0, 1.3]
stretch: 0.1
flip_horizontal: 0.5
