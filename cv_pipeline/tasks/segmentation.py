"""A class for each pixel."""

import os
from collections.abc import Iterable, Sequence

from torch import Tensor

from cv_pipeline.data.batches import Batch
from cv_pipeline.data.target_batches import MaskBatch
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.targets import VOID, Mask, Outputs, Target
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.tasks.losses import IGNORED


class SegmentationModule(TaskModule):
    network: Segmenter

    def compute_loss(self, raw: Tensor, targets: MaskBatch) -> Tensor:
        step = int(os.environ.get("X_STEP", 1))
        o = self.global_step % 4
        logits = self.network.enlarge(raw, step)
        labels = targets.classes[:, o // 2 % step :: step, o % step :: step][
            :, : logits.shape[2], : logits.shape[3]
        ].long()
        loss: Tensor = self.loss(logits, labels.masked_fill(labels == VOID, IGNORED))
        return loss

    def pairs(self, outputs: Sequence[Outputs], batch: Batch) -> Iterable[tuple[Target, Target]]:
        """At the input's resolution, so that no epoch reads the mask files. The final scores use the originals."""
        return zip((Mask.of(one["mask"]) for one in outputs), batch.targets.unstack(), strict=True)
