_target_: cv_pipeline.tasks.detection_loss.DetectionLoss
overlap_weight: 3.0  # of the GIoU loss, against the class scores
sides_weight: 0.6    # of the distribution focal loss on each side
gamma: 0.0           # above 0, the class scores have a focal loss
balance: 0.0         # these three are as in mixture.yaml
class_weights: null
reduction: mean
