"""Each kind of target as tensors for a whole batch, in the pixels of the network's input."""

from cv_pipeline.data.target_batches.anomalies import AnomalyBatch
from cv_pipeline.data.target_batches.base import SpatialBatch, TargetBatch, Warp
from cv_pipeline.data.target_batches.instances import BoxBatch
from cv_pipeline.data.target_batches.masks import MaskBatch
from cv_pipeline.data.target_batches.whole_image import LabelBatch, TagBatch, ValueBatch

__all__ = [
    "AnomalyBatch",
    "BoxBatch",
    "LabelBatch",
    "MaskBatch",
    "SpatialBatch",
    "TagBatch",
    "TargetBatch",
    "ValueBatch",
    "Warp",
]
