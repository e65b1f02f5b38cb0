# For long runs that overfit: tilts, shears and hidden patches.
defaults:
  - zoom
  - _self_

transforms:
  - _target_: albumentations.Affine
    rotate: [-12, 12]
    shear: [-5, 5]
    fill: 128
    p: 0.5
  - _target_: albumentations.CoarseDropout
    num_holes_range: [1, 3]
    hole_height_range: [0.05, 0.2]
    hole_width_range: [0.05, 0.2]
    fill: 128
    p: 0.3
