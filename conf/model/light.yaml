architecture: auto  # a module of nets/architectures, or the import path of your own; auto is the task's
options: {}       # the architecture's own
loss: null        # the architecture's own, in place of the task's
encoder: auto     # the backbone: any timm name, or residual; auto is the task's own if pretrained, else residual
pretrained: auto  # true on your data, false on the built-in data
weights: null     # a local file with the encoder's pretrained weights
frozen: auto      # a pretrained encoder's stages up to this stride are not trained; 0 trains all
network: null     # a module of your own: see docs/extending.md
width: 64         # channels of the FPN and the head
depth: 4          # blocks of model=convnet, or layers of model=mlp
min_stride: auto  # of the finest map that the head reads
max_stride: 16    # the encoder is cut after the stage of this stride
lr_factor: 1.0    # on the rate that optimizer.lr=auto chooses
compile: auto     # the training step; auto does so for long runs on CUDA
nms_iou: 0.6
vote_iou: 0.65    # suppressed boxes that overlap this much refine the one that stays; null is off
max_boxes: auto   # for one image: 300, or twice the most that a training image has
