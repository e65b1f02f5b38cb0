architecture: auto  # a module of nets/architectures, or the import path of your own; auto is the task's
options: {}       # the architecture's own
loss: null        # the architecture's own, in place of the task's
choose: false     # true in model=auto, the default: the encoder and the size are chosen from the data and the time
encoder: auto     # the backbone: any timm name, or residual; auto is the task's own if pretrained, else residual
pretrained: auto  # true on your data, false on the built-in data
weights: null     # a local file with the encoder's pretrained weights
frozen: auto      # a pretrained encoder's stages up to this stride are not trained; 0 trains all
token_stride: auto    # for a pretrained vision transformer: input pixels for each token
stem: auto            # the convolutional encoder beside it, for boxes and masks
trained_blocks: auto  # how many of its last blocks are trained
views: auto           # its frozen part is cached for this many views of each image; 0 runs it in every step
resize: auto      # for classification: letterbox, or crop for a centre crop; auto is letterbox, or as in `weights`
network: null     # a module of your own: see docs/extending.md
width: 64         # channels of the FPN and the head
depth: 4          # blocks of model=convnet, or layers of model=mlp
min_stride: auto  # of the finest map that the head reads
max_stride: auto  # the encoder is cut after the stage of this stride; auto is 16
bottom_up: auto   # the encoder's finer maps feed the FPN too; auto is for the detectors of model=auto
refine: auto      # a detector takes a second look at each box; likewise
lr_factor: 1.0    # on the rate that optimizer.lr=auto chooses
teacher_weight: 2.0  # of the loss for matching the feature maps of teacher=
compile: auto     # the training step, with torch.compile; auto does not
cuda_graphs: false  # on one GPU, replay the whole training step as a graph
nms_iou: auto     # 0.6, or the model's own
vote_iou: auto    # suppressed boxes that overlap this much (0.65) refine the one that stays; null is off
max_boxes: auto   # for one image: 300 (100 with masks, points or angles), or twice the most that a training image has
