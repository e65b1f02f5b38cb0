"""The kinds of target, one a file. A label read from disk and a model's prediction are the same types."""

from cv_pipeline.targets.anomaly import Anomaly
from cv_pipeline.targets.base import Outputs, Target
from cv_pipeline.targets.decoding import Decoding, Threshold
from cv_pipeline.targets.instances import Instances
from cv_pipeline.targets.label import Label
from cv_pipeline.targets.mask import VOID, Mask
from cv_pipeline.targets.tags import Tags
from cv_pipeline.targets.values import Values

__all__ = [
    "VOID",
    "Anomaly",
    "Decoding",
    "Instances",
    "Label",
    "Mask",
    "Outputs",
    "Tags",
    "Target",
    "Threshold",
    "Values",
]
