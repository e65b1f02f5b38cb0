"""One class for each image."""

from torch import Tensor

from cv_pipeline.data.target_batches import LabelBatch
from cv_pipeline.tasks.base import TaskModule


class ClassificationModule(TaskModule):
    def compute_loss(self, raw: Tensor, targets: LabelBatch) -> Tensor:
        loss: Tensor = self.loss(raw.float(), targets.labels)
        return loss
