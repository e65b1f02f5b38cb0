"""The kinds of target. A label read from disk and a model's prediction are the same types."""

from cv_pipeline.targets.base import Outputs, Target
from cv_pipeline.targets.boxes import Boxes
from cv_pipeline.targets.label import Label
from cv_pipeline.targets.mask import VOID, Mask

KIND_OF_TASK: dict[str, type[Target]] = {"classification": Label, "detection": Boxes, "segmentation": Mask}

__all__ = ["KIND_OF_TASK", "VOID", "Boxes", "Label", "Mask", "Outputs", "Target"]
