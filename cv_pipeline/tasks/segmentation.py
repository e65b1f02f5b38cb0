"""A class for each pixel."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cv_pipeline.data.batch import Batch
from cv_pipeline.data.target_batches import MaskBatch
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.targets import VOID, Mask, Outputs, Target
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.tasks.loss_terms import IGNORED


def _one_of_each_four(classes: Tensor) -> Tensor:
    """Where a cell is 4 pixels or more across, a quarter of the labels teach as much, and the step takes a fifth less.

    Half of the images give the top left pixel of each 2×2 square and half the bottom right, so that no outline shifts.
    """
    half, height, width = len(classes) // 2, classes.shape[1] - 1, classes.shape[2] - 1
    return torch.cat([classes[:half, :height:2, :width:2], classes[half:, 1::2, 1::2]])


class SegmentationModule(TaskModule):
    network: Segmenter

    def compute_loss(self, raw: Tensor, targets: MaskBatch) -> Tensor:
        # A sum has to count every pixel.
        sparse = self.training and not self.summed and self.network.padded_size[1] >= 4 * raw.shape[3]
        labels = (_one_of_each_four(targets.classes) if sparse else targets.classes).long()
        loss: Tensor = self.loss(
            self.network.enlarge(raw, 2 if sparse else 1), labels.masked_fill(labels == VOID, IGNORED)
        )
        return loss

    def pairs(self, outputs: Sequence[Outputs], batch: Batch) -> Iterable[tuple[Target, Target]]:
        """At the input's resolution, so that no epoch reads the mask files. The final scores use the originals."""
        return zip((Mask.of(one["mask"]) for one in outputs), batch.targets.unstack(), strict=True)
