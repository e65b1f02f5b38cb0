root: null        # the data set's folder; null is the built-in data
unlabelled: null  # a folder of further images, for teacher= to label
download: null    # a public set instead: see data=eurosat and data=voc
size: auto        # the crop's side, or the long side for detection and segmentation
crop: auto        # train on windows of this side and predict by tiles; null never does, auto if labels need it
crops: auto       # true classifies the boxes of a detection set; auto is as in `weights`, or else false
batch_size: auto  # the total over all devices; auto follows the size of the data set

# For a layout that is not recognised. Paths start at root.
format: null      # folders, table, coco, yolo, masks or another of those in docs/data.md
strict: auto      # false goes on past files that no reader explains; auto is as in `weights`, or else true
images: null      # a folder
labels: null      # a file or a folder
train: {images: null, labels: null, format: null}  # or the same for each split
val: {images: null, labels: null, format: null}
test: {images: null, labels: null, format: null}
columns: {image: null, label: null, box: null}     # a table's headers: one or more labels, four for the box
delimiter: null   # the delimiter between labels in a cell
class_folders: auto  # which of nested folders is the class: top, leaf, or the whole path
mask_classes: auto   # what gives a mask's pixels their class: values, its image's folder (folders), or one for all (instances)
classes: null     # names for YOLO ids or mask values, in place of a class file
good: auto        # the class of good parts, for verdicts and task=anomaly; auto goes by names such as good and ok
colours: null     # the '#rrggbb' of each of those classes in the masks
void: auto        # mask values or colours to ignore
flip_pairs: null  # keypoints that change places in a mirror, as {left_eye:right_eye}; null goes by their names
fields: null      # further keys of each COCO object, as {weight:number,tip:point}: see docs/extending.md

# For images that are not plain 8-bit RGB. The model remembers these.
levels: auto      # the values that become black and white, as [0,4095]; per_image scales each image by itself
background: auto  # behind transparent parts: white, black or grey; auto is one that hides nothing
bands: null       # up to three of an image's bands, from 1, as red, green and blue
page: null        # one of a TIFF's pages, from 1

# Fixes that leave the files as they are.
rename: null      # {old:new}; classes with the same new name are merged
drop: null        # classes to leave out
exclude: null     # a file that lists images to leave out
corrections: null # a suspects.csv whose last column you have filled in
max_lost_share: 0.05  # stop if more of the images than this cannot be used

# For the splits that the data set lacks. auto is the value stored in `weights`, or else 0, 0.15 and 0.15.
split_seed: auto
val_share: auto
test_share: auto
groups: null      # a regular expression that finds each image's patient, video or the like in its path
splits: null      # a CSV with `image`, and `split` or `group`, such as a run's splits.csv
