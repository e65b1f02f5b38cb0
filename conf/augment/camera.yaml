# For models that will meet worse cameras than the training images came from.
defaults:
  - crop
  - _self_

brightness: 0.3
contrast: 0.3
transforms:
  - _target_: albumentations.OneOf
    p: 0.4
    transforms:
      - {_target_: albumentations.MotionBlur, blur_limit: [3, 5]}
      - {_target_: albumentations.GaussNoise, std_range: [0.02, 0.08]}
      - {_target_: albumentations.ImageCompression, quality_range: [30, 80]}
  - _target_: albumentations.HueSaturationValue
    hue_shift_limit: 5
    p: 0.3
