"""Boxes around objects."""

from torch import Tensor

from cv_pipeline.data.target_batches import BoxBatch
from cv_pipeline.nets.detector import Cells
from cv_pipeline.tasks.base import TaskModule


class DetectionModule(TaskModule):
    def compute_loss(self, raw: Cells, targets: BoxBatch) -> Tensor:
        loss: Tensor = self.loss(raw, targets)
        return loss
