"""Multi-label classification: any number of classes for each image."""

from torch import Tensor

from cv_pipeline.data.target_batches import TagBatch
from cv_pipeline.tasks.base import TaskModule


class MultilabelModule(TaskModule):
    def compute_loss(self, raw: Tensor, targets: TagBatch) -> Tensor:
        loss: Tensor = self.loss(raw.float(), targets.present)
        return loss
