"""The LightningDataModule over a data set's packs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from cv_pipeline import ranks
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.augment.albumentations_stage import AlbumentationsStage
from cv_pipeline.data.augment.batch_stage import Augment
from cv_pipeline.data.batch import Batch
from cv_pipeline.data.loading.batches import CPU, BatchSampler, PackReader
from cv_pipeline.data.loading.features import FeatureCache, FrozenEncoder, fixed_views
from cv_pipeline.data.loading.pack import MOST_WINDOW_CROPS
from cv_pipeline.data.loading.prepared import PreparedData
from cv_pipeline.data.loading.windows import WindowReader, WindowSampler
from cv_pipeline.data.target_batches import SpatialBatch
from cv_pipeline.parallel import CORES
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Mask

_SMALL_BATCH_PIXELS = 2**18
_MOST_SCORED_LOGITS = 2**26
_RESIDENT_SHARE = 0.4
"""A pack is copied to the GPU if it takes no more than this share of the free memory."""


class PackDataModule(LightningDataModule):
    def __init__(
        self, data: PreparedData, *, batch_size: int, augment: Augment, transforms: Sequence[Any] = (), seed: int = 0
    ) -> None:
        """`transforms` describe the Albumentations stage. With none, no Python runs for each image."""
        super().__init__()
        self.data, self.augment = data, augment
        self.frozen: FrozenEncoder | None = None
        """Set where its features are to be cached."""
        self.teacher: FrozenEncoder | None = None
        """Gives each training batch its `hints`, from a cache if it has `views`."""
        self._hints: FeatureCache | None = None
        self._window_samplers: dict[str, WindowSampler] = {}
        self._features: dict[Path, FeatureCache] = {}
        self.sampler, self.canvas = (
            BatchSampler(data.packs["train"].inputs_per_epoch, batch_size, seed),
            data.size.stored,
        )
        if self.canvas.tiled:
            side = math.ceil(self.canvas.width * min(augment.reach, MOST_WINDOW_CROPS))
            self.canvas = Resize("pad", side, side)
        self.stage = AlbumentationsStage(transforms, data.dataset.kind, self.canvas) if transforms else None

    def reader(self, split: str, device: torch.device = CPU) -> Dataset[Batch]:
        """Gives the batch for a `Draw`. With a `device`, it keeps a copy of the pack there."""
        pack, targets = self.data.packs[split], TASKS[self.data.dataset.task].batch
        stage = self.stage if split == "train" else partial(replace, pack=pack)
        if not pack.resize.tiled:
            windows = self._windows(split, self.augment.window) if split == "train" and self.augment.window else None
            return PackReader(pack, targets, device, stage, windows)
        side = self.canvas.width if split == "train" else pack.resize.width
        return WindowReader(pack, self._windows(split, pack.resize.width), side, device, stage)

    def _windows(self, split: str, side: int) -> WindowSampler:
        targets = TASKS[self.data.dataset.task].batch
        assert issubclass(targets, SpatialBatch)
        if split not in self._window_samplers:
            self._window_samplers[split] = WindowSampler(self.data.packs[split], targets, side)
        return self._window_samplers[split]

    def _cache_features(self, split: str) -> None:
        if self.frozen and (pack := self.data.packs[split]).folder not in self._features:
            views = fixed_views(self.frozen.views if split == "train" else 1, self.augment)
            self._features[pack.folder] = FeatureCache(pack, views, self.frozen)

    def train_dataloader(self) -> DataLoader[Batch]:
        # Validation's too, before a budget's clock starts to count training.
        self._cache_features("train")
        if self.trainer is None or self.trainer.limit_val_batches:
            self._cache_features("val")
        pack = self.data.packs["train"]
        if self.teacher and self.teacher.views and self._hints is None:
            self._hints = FeatureCache(pack, fixed_views(self.teacher.views, self.augment), self.teacher)
        if self.trainer:
            # After a resume, workers start reading before Lightning has told the sampler the epoch.
            self.sampler.set_epoch(self.trainer.fit_loop.epoch_progress.current.ready)
        device = self.trainer.strategy.root_device if self.trainer else CPU
        if device.type == "cuda" and not self.stage:
            size = sum(file.stat().st_size for file in pack.folder.iterdir())
            if size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                return _loader(self.reader("train", device), self.sampler)
        # On the CPU, workers would only take cores from the network.
        workers = min((CORES - 1) // self._local_ranks(), 8 if self.stage else 2) if device.type == "cuda" else 0
        return _loader(self.reader("train"), self.sampler, workers)

    def _local_ranks(self) -> int:
        return self.trainer.num_devices if self.trainer else 1

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._in_order("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._in_order("test")

    def _in_order(self, split: str) -> DataLoader[Batch]:
        pack, dataset, batch_size = self.data.packs[split], self.data.dataset, self.sampler.batch_size
        pixels = pack.resize.height * pack.resize.width
        # Larger tensors than training's would not fit into the memory that it has freed.
        batch_size *= 2 if batch_size * pixels <= _SMALL_BATCH_PIXELS else 1
        if dataset.kind is Mask:
            logits = len(dataset.classes) * pixels
            batch_size = min(batch_size, ranks.count() * max(1, _MOST_SCORED_LOGITS // logits))
        return _loader(self.reader(split), BatchSampler(pack.inputs_per_epoch, batch_size))

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        cache = self._features.get((batch.pack or self.data.packs["train"]).folder)
        if cache is None or not len(batch.images):
            return self._with_hints(self._augmented(batch))
        # Without places to follow, the cached views are all the augmentation that reaches the network.
        batch = self._augmented(batch) if cache.covered else _as_floats(batch)
        return replace(batch, features=cache.of(batch))

    def _with_hints(self, batch: Batch) -> Batch:
        if self.teacher is None or batch.pack is not None:
            return batch
        return replace(batch, hints=self._hints.of(batch) if self._hints else self.teacher.encode(batch.images))

    def _augmented(self, batch: Batch) -> Batch:
        if batch.pack is not None and (batch.centres is None or not len(batch.images)):
            return _as_floats(batch)
        # For a window that is to be scored, this only applies the rule for cut boxes.
        augment = self.augment if batch.pack is None else Augment()
        return augment(batch, self.data.size.resize.height, self.data.size.resize.width)

    def first_batch(self, split: str = "train") -> Batch:
        """This rank's first batch, as the network sees it."""
        seed = self.sampler.shuffle_seed if split == "train" else None
        draw = next(iter(BatchSampler(self.data.packs[split].inputs_per_epoch, self.sampler.batch_size, seed)))
        return self._augmented(self.reader(split)[draw])


def _as_floats(batch: Batch) -> Batch:
    return replace(batch, images=batch.images.permute(0, 3, 1, 2).float())


def _loader(reader: Dataset[Batch], sampler: BatchSampler, workers: int = 0) -> DataLoader[Batch]:
    # Its own generator keeps the loader from drawing on the global one.
    return DataLoader(
        reader,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
        generator=torch.Generator(),
    )
