"""The LightningDataModule over a data set's packs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from cv_pipeline.data.augment import Augment
from cv_pipeline.data.batches import CPU, Batch, Draws, PackReader
from cv_pipeline.data.pack import MOST_WINDOW_CROPS
from cv_pipeline.data.per_image import PerImageStage
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.data.windows import Sampler, WindowReader
from cv_pipeline.images import Resize
from cv_pipeline.parallel import CORES

_RESIDENT_SHARE = 0.4
"""A pack is copied to the GPU if it takes no more than this share of the free memory."""


class PackDataModule(LightningDataModule):
    def __init__(
        self, data: PreparedData, *, batch_size: int, augment: Augment, transforms: Sequence[Any] = (), seed: int = 0
    ) -> None:
        """`transforms` describe the per-image stage. With none, no Python runs for each image."""
        super().__init__()
        self.data, self.augment = data, augment
        self.draws, self.canvas = Draws(data.packs["train"].inputs_per_epoch, batch_size, seed), data.size.stored
        if self.canvas.tiled:
            side = math.ceil(self.canvas.width * min(augment.reach, MOST_WINDOW_CROPS))
            self.canvas = Resize("pad", side, side)
        self.stage = PerImageStage(transforms, data.dataset.kind, self.canvas) if transforms else None

    def _training_reader(self, device: torch.device = CPU) -> Dataset[Batch]:
        pack = self.data.packs["train"]
        if pack.resize.tiled:
            return WindowReader(pack, self.canvas.width, device, self.stage, self._sampler)
        return PackReader(pack, device, self.stage)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.data.packs["train"])

    def train_dataloader(self) -> DataLoader[Batch]:
        pack = self.data.packs["train"]
        if self.trainer:
            # After a resume, workers start reading before Lightning has told the sampler the epoch.
            self.draws.set_epoch(self.trainer.fit_loop.epoch_progress.current.ready)
        device = self.trainer.strategy.root_device if self.trainer else CPU
        if device.type == "cuda" and not self.stage:
            size = sum(file.stat().st_size for file in pack.folder.iterdir())
            if size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                return _loader(self._training_reader(device), self.draws)
        # On the CPU, workers would only take cores from the network.
        workers = min((CORES - 1) // self._local_ranks(), 8 if self.stage else 2) if device.type == "cuda" else 0
        return _loader(self._training_reader(), self.draws, workers)

    def _local_ranks(self) -> int:
        return self.trainer.num_devices if self.trainer else 1

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._in_order("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._in_order("test")

    def _in_order(self, split: str) -> DataLoader[Batch]:
        pack = self.data.packs[split]
        to_score = partial(replace, pack=pack)
        reader = (
            WindowReader(pack, pack.resize.width, CPU, to_score)
            if pack.resize.tiled
            else PackReader(pack, CPU, to_score)
        )
        return _loader(reader, Draws(pack.inputs_per_epoch, 2 * self.draws.batch_size))

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if batch.pack is not None and (batch.centres is None or not len(batch.images)):
            return replace(batch, images=batch.images.permute(0, 3, 1, 2).float())
        # For a window that is to be scored, this only applies the rule for cut boxes.
        augment = self.augment if batch.pack is None else Augment()
        return augment(batch, self.data.size.resize.height, self.data.size.resize.width)

    def first_batch(self) -> Batch:
        """The first training batch as the network sees it."""
        draw = next(iter(Draws(self.draws.rows, self.draws.batch_size, self.draws.shuffle_seed)))
        return self.on_after_batch_transfer(self._training_reader()[draw], 0)


def _loader(reader: Dataset[Batch], draws: Draws, workers: int = 0) -> DataLoader[Batch]:
    # Its own generator keeps the loader from drawing on the global one.
    return DataLoader(
        reader,
        batch_size=None,
        sampler=draws,
        num_workers=workers,
        persistent_workers=workers > 0,
        generator=torch.Generator(),
    )
