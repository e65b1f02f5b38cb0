"""Numbers for each image, learnt in standard deviations from their means."""

from typing import Any

import torch
from torch import Tensor

from cv_pipeline.data.target_batches import ValueBatch
from cv_pipeline.tasks.base import TaskModule


class RegressionModule(TaskModule):
    means: Tensor
    deviations: Tensor

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_buffer("means", torch.tensor(self.card.decoding.means), persistent=False)
        self.register_buffer("deviations", torch.tensor(self.card.decoding.deviations), persistent=False)

    def compute_loss(self, raw: Tensor, targets: ValueBatch) -> Tensor:
        loss: Tensor = self.loss(raw.float(), (targets.values - self.means) / self.deviations)
        return loss
