"""One LightningModule a task, on a small shared base, with the losses and optimisers."""

from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.tasks.classification import ClassificationModule
from cv_pipeline.tasks.detection import DetectionModule
from cv_pipeline.tasks.segmentation import SegmentationModule

MODULES: dict[str, type[TaskModule]] = {
    "classification": ClassificationModule,
    "detection": DetectionModule,
    "segmentation": SegmentationModule,
}

__all__ = ["MODULES", "TaskModule"]
