# Random crops, for subjects that fill the picture. It leaves colours alone: they are often what tells the classes apart.
defaults:
  - none
  - _self_

zoom: [1.0, 1.3]
stretch: 0.1
move: 0.5  # resampling blurs, and the network must also know the sharp pictures that it is scored on
flip_horizontal: auto
