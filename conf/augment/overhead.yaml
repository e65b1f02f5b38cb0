# For pictures with no "up": aerial views, microscopy, parts on a belt.
defaults:
  - crop
  - _self_

flip_vertical: 0.5
transforms:
  - _target_: albumentations.Transpose
    p: 0.5
