root: null        # the data set's folder; null is the built-in data
format: null      # folders, voc, coco, yolo or masks; null recognises it
size: auto        # the crop's side, or the long side for detection and segmentation
batch_size: auto  # follows the size of the data set
classes: null     # names for YOLO ids or mask values, in place of a class file
void: auto        # mask values or '#rrggbb' colours to ignore

# For the splits that the data set lacks. auto is the value stored in `weights`, or else 0, 0.15 and 0.15.
split_seed: auto
val_share: auto
test_share: auto

max_lost_share: 0.05  # stop if more of the images than this cannot be used
