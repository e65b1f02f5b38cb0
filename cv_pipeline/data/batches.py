"""Which rows make each batch, and reading them from a pack in one step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from cv_pipeline.data.pack import Pack
from cv_pipeline.data.target_batches import BATCH_OF_KIND, Reader, TargetBatch
from cv_pipeline.images import Pixels
from cv_pipeline.targets.base import Integers

CPU = torch.device("cpu")


class Draw(NamedTuple):
    rows: Integers
    seed: tuple[int, ...]
    """All that is random about the batch follows from this, so no generator's state needs saving."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(B, height, width, 3) uint8 from the pack. For the network: (B, 3, height, width) floats from 0 to 255."""
    targets: TargetBatch
    extents: Integers
    """(B, 2) the width and height that each picture covers from the top left corner."""
    draw: Draw
    pack: Pack | None = None
    """Where the rows come from, in a batch that is to be scored."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(self, images=function(self.images), targets=self.targets.map(function))

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: send(tensor, device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, so that the host does not wait for the GPU."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Draws(Sampler[Draw]):
    """An epoch's batches. With a `seed` they are shuffled and all full; without, every row comes once, in order."""

    def __init__(self, rows: int, batch_size: int, seed: int | None = None) -> None:
        self.rows, self.batch_size, self.seed = rows, min(batch_size, rows), seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-self.rows // self.batch_size)

    def __iter__(self) -> Iterator[Draw]:
        order = np.arange(self.rows)
        if self.seed is not None:
            # The last batch is filled from the epoch's start: BatchNorm fails on a batch of one.
            order = np.resize(
                np.random.default_rng([self.seed, self.epoch]).permutation(order), len(self) * self.batch_size
            )
        for step in range(len(self)):
            yield Draw(order[step * self.batch_size : (step + 1) * self.batch_size], (self.seed or 0, self.epoch, step))


class PackReader(Dataset[Batch]):
    """Reads batches from the mapped pack, or from a copy of it on `device`."""

    def __init__(self, pack: Pack, device: torch.device = CPU, stage: Callable[[Batch], Batch] | None = None) -> None:
        self.pack, self.device, self.stage = pack, device, stage
        self.extents = np.array([pack.resize.place(sample.header.size).resized for sample in pack.samples])
        self.read_images = self._reader(pack.images())
        self.read_targets = BATCH_OF_KIND[type(pack.samples[0].target)].reader(pack, self._reader)

    def _reader(self, array: Pixels) -> Reader:
        if self.device == CPU:
            return lambda rows: torch.from_numpy(array[rows])
        resident = torch.empty(array.shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(array), step := max(1, 2**26 // array[0].size)):
            resident[start : start + step] = torch.from_numpy(array[start : start + step].copy())
        return lambda rows: resident[send(torch.from_numpy(rows), self.device)]

    def __getitem__(self, draw: Draw) -> Batch:
        batch = Batch(self.read_images(draw.rows), self.read_targets(draw.rows), self.extents[draw.rows], draw)
        return self.stage(batch) if self.stage else batch

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process maps the pack itself, instead of receiving a copy of its pixels.
        return PackReader, (self.pack, CPU, self.stage)
