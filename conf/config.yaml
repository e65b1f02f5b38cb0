# Every verb starts from this file. docs/configuration.md explains how the groups combine.
defaults:
  - _self_
  - data: default
  - model: auto
  - loss: null     # the task chooses
  - augment: null  # the task chooses
  - optimizer: muon
  - trainer: default
  - logger: local
  - sweep: default
  - task: null
  - experiment: null

task: null       # one of the files in task/; null follows the labels found
seed: 0
budget: null     # seconds of wall time for the whole command
run_dir: null    # null makes a new folder under runs/
resume: null     # the folder of a train or sweep run to continue
cache_dir: null  # null is the user's cache folder
cache_gb: 20     # beyond this, what was used longest ago is removed from it

weights: null      # a model file to score, predict with, export or fine-tune
teacher: null      # train: a larger model to learn from; see docs/small-models.md
threshold: auto    # the score from which a class counts: auto (the model's own, per class) or one number
predictions: null  # evaluate: a predictions.jsonl or COCO results file, instead of weights
against: null      # evaluate: a second model or predictions file to compare with
runs: null         # compare: the runs' folders, which may also follow the verb; null is all under runs/
split: test        # evaluate: train, val, test or all
source: null       # predict: an image, a video, a folder or a glob; or a camera's number or a stream's URL
classifier: null   # predict, serve: a second model, which names the boxes that a detector finds
save:              # predict: what to write besides predictions.jsonl and masks
  pictures: false
  csv: false
  coco: false
  labels: null     # for a labelling tool: coco, yolo, labelme, cvat or label_studio
select: null       # predict: choose so many images to label next; it works without weights too
track: false       # predict: give the objects in a video lasting ids
video:
  stride: 1        # predict on one frame in this many
  patience: 1.0    # seconds for which a tracked object may be hidden

export:
  format: onnx     # or openvino
  int8: false      # quantise, calibrating on the training images of data.root

host: 127.0.0.1    # serve: any but a loopback address needs a token
port: 8000         # 0 takes a free one
token: null        # null is the variable CV_PIPELINE_TOKEN, or else a new one where one is needed
serve:             # beyond these, a request is refused
  max_mb: 32
  max_megapixels: 64
  queue: 64        # images that wait for the model
  timeout: 10      # seconds for which a client may stall

schedule:
  warmup: 0.08       # the share of the run in which the learning rate rises
  decay: 0.7         # and that in which it falls to zero
  averaging: auto    # an EMA of the weights spans this share of the past; 0 is off
  keep: auto         # the last epoch that is within noise of the best, and not overfitting; or the best by validation `score`, or `loss`
  patience: null     # stop after this many validations without a better one
  target_loss: null  # stop when an epoch's mean training loss is this low

metrics: {}          # further torchmetrics metrics to log, as metrics.auroc=torchmetrics.AUROC

report:
  inside: true       # show feature maps, and a classifier's class activation maps (Grad-CAM)
  training_labels: auto  # look for wrong labels in train too; auto does, but with max_steps or a budget under 120

sweep:             # the space to search is the config group `sweep`
  trials: 20
  workers: auto    # trials at a time; auto is one for each GPU

scoring:
  iou: [0.5, 0.3]      # overlaps at which objects match; the first gives precision and recall, the others are logged too
  min_precision: null  # choose thresholds that reach this on validation, instead of the best F1
  min_recall: null
  false_rejects: null  # choose the verdict's threshold to fail this share of the good images; see docs/inspection.md
  verdict: auto        # pass or fail for each image; auto gives one where the data has good images and bad ones
  sigmas: auto         # of OKS, one for all keypoints or one for each; auto is COCO's for its 17 points, and else 0.05
  positive: auto       # of two classes, the one that is looked for; auto is the one that is not good, or else the rarer
  background: auto     # the class of masks that is no object; null for none
