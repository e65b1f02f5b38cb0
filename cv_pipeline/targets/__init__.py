"""The kinds of target. A label read from disk and a model's prediction are the same types."""

from cv_pipeline.targets.base import Outputs, Target
from cv_pipeline.targets.boxes import Boxes
from cv_pipeline.targets.decoding import Decoding, Threshold
from cv_pipeline.targets.label import Label
from cv_pipeline.targets.mask import VOID, Mask
from cv_pipeline.targets.tags import Tags
from cv_pipeline.targets.values import Values

KIND_OF_TASK: dict[str, type[Target]] = {
    "classification": Label,
    "multilabel": Tags,
    "regression": Values,
    "detection": Boxes,
    "segmentation": Mask,
}

__all__ = [
    "KIND_OF_TASK", "VOID", "Boxes", "Decoding", "Label", "Mask", "Outputs", "Tags", "Target", "Threshold", "Values",
]  # fmt: skip
