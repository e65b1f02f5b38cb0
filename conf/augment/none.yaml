# Albumentations transforms, applied to each image in turn. See docs/augmentation.md.
transforms: []

# Then these, to the whole batch on the training device.
zoom: [1.0, 1.0]      # above 1 crops at a random place, below 1 pads
stretch: 0.0          # of width against height
shift: 0.0            # how far the view may pass the picture's edge
move: 1.0             # the chance of the three above
window: null          # train a detector on windows of this side, half of them on objects; auto where time is short
flip_horizontal: 0.0  # chances; auto is 0.5 unless a mirror would change the labels
flip_vertical: 0.0
brightness: 0.0       # each is scaled by a factor within 1 ± this
contrast: 0.0
saturation: 0.0
