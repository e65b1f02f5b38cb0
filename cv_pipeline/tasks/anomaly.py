"""Learning what is normal from good images, in one pass and without gradients."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cv_pipeline import ranks
from cv_pipeline.data.batch import Batch
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.architectures.patch_memory import PatchMemory
from cv_pipeline.nets.hardware import full_float32
from cv_pipeline.nets.network import evaluating
from cv_pipeline.tasks.fitted import FittedModule

_MOST_PATCHES = 2**15


class Patches(NamedTuple):
    """An even sample of all that were seen: those that drew the lowest lots."""

    lots: Tensor
    parts: Tensor
    features: Tensor


def _lowest(samples: list[Patches]) -> Patches:
    """In the order of their lots. An image that comes twice in an epoch draws the same ones, and counts once."""
    lots, parts, features = map(torch.cat, zip(*samples, strict=True))
    kept = np.unique(lots.numpy(), return_index=True)[1][:_MOST_PATCHES]
    return Patches(lots[kept], parts[kept], features[kept])


class AnomalyModule(FittedModule):
    network: PatchMemory

    def __init__(self, card: ModelCard, network: PatchMemory, **scoring: Any) -> None:
        super().__init__(card, network.requires_grad_(False), **scoring)
        self.samples: list[Patches] = []
        self.highest_lot, self.is_stale = 1.0, False

    @torch.no_grad()
    def fit_batch(self, batch: Batch) -> None:
        with evaluating(self.network):
            patches = self.network.head.patches(self.network.encode(batch.images, batch.features)).flatten(1, 2)
        # By the seed and the epoch alone, so that any number of devices draws the same.
        generators = (np.random.default_rng([3, *batch.draw.seed[:2], row]) for row in batch.draw.rows)
        lots = torch.from_numpy(np.stack([one.random(patches.shape[1]) for one in generators]))
        chosen, parts = lots < self.highest_lot, torch.as_tensor(batch.parts)[:, None].expand_as(lots)
        self.samples.append(Patches(lots[chosen], parts[chosen], patches.cpu()[chosen]))
        self.is_stale = True
        if sum(len(one.lots) for one in self.samples) > 1.5 * _MOST_PATCHES:
            self.samples = [sample := _lowest(self.samples)]
            self.highest_lot = float(sample.lots[-1]) if len(sample.lots) == _MOST_PATCHES else 1.0

    @torch.no_grad()
    def _fit_memory(self) -> None:
        if not self.is_stale:
            return
        self.samples, self.is_stale = [sample := _lowest(ranks.gather(_lowest(self.samples)))], False
        halves = sample.parts.unique(return_inverse=True)[1] % 2 == 1
        with torch.autocast(self.device.type, enabled=False), full_float32(self.device):
            self.network.head.fit(sample.features.to(self.device), halves.to(self.device))

    def on_train_batch_end(self, *_: Any) -> None:
        if self.trainer.should_stop or self.trainer.is_last_batch:
            self._fit_memory()

    def on_validation_start(self) -> None:
        self._fit_memory()
        super().on_validation_start()

    def on_train_end(self) -> None:
        self._fit_memory()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["patches"] = [] if self.trainer.should_stop else [tuple(one) for one in self.samples]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.samples = [Patches(*one) for one in checkpoint["patches"]]
