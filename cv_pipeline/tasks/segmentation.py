"""A class for each pixel."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from cv_pipeline.data.batches import Batch
from cv_pipeline.data.target_batches import MaskBatch
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.targets import VOID, Mask, Outputs, Target
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.tasks.loss_terms import IGNORED


class SegmentationModule(TaskModule):
    network: Segmenter

    def compute_loss(self, raw: Tensor, targets: MaskBatch) -> Tensor:
        labels = targets.classes.long()
        loss: Tensor = self.loss(self.network.enlarge(raw), labels.masked_fill(labels == VOID, IGNORED))
        return loss

    def pairs(self, outputs: Sequence[Outputs], batch: Batch) -> Iterable[tuple[Target, Target]]:
        """At the input's resolution, so that no epoch reads the mask files. The final scores use the originals."""
        return zip((Mask.of(one["mask"]) for one in outputs), batch.targets.unstack(), strict=True)
