"""Which rows make each batch, and reading them from a pack in one step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from cv_pipeline import ranks
from cv_pipeline.data.pack import Pack
from cv_pipeline.data.target_batches import BATCH_OF_KIND, Reader, TargetBatch
from cv_pipeline.images import Pixels
from cv_pipeline.targets.base import Floats, Integers

CPU = torch.device("cpu")


class Draw(NamedTuple):
    rows: Integers
    seed: tuple[int, ...]
    """All that is random about the batch follows from this, so no generator's state needs saving."""
    weight: float = 1.0
    """Of this rank's loss, so that a batch that does not divide evenly still counts each image alike."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(B, height, width, 3) uint8 from the pack. For the network: (B, 3, height, width) floats from 0 to 255."""
    targets: TargetBatch
    extents: Integers
    """(B, 2) the width and height that each picture covers from the top left corner."""
    draw: Draw
    centres: Floats | None = None
    """(B, 2) where the pictures are windows with a margin: the point that the network's input should be centred on."""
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


class Draws(DistributedSampler[Draw]):
    """This rank's part of an epoch's batches. The base class only tells Lightning not to share them out again.

    With a `seed`, batches are shuffled and all full, and each rank takes a slice of every batch. Without, every row
    comes once, in order, and ranks take turns at whole batches, so that each is the batch that one process would see.
    """

    def __init__(self, rows: int, batch_size: int, seed: int | None = None) -> None:
        self.rows, self.batch_size = (
            rows,
            min(batch_size, max(rows, 2 * ranks.count())) if seed is not None else batch_size,
        )
        self.shuffle_seed, self.epoch = seed, 0

    def _batches(self) -> int:
        return -(-self.rows // self.batch_size)

    def __len__(self) -> int:
        return self._batches() if self.shuffle_seed is not None else -(-self._batches() // ranks.count())

    def __iter__(self) -> Iterator[Draw]:
        size, rank, count = self.batch_size, ranks.rank(), ranks.count()
        if self.shuffle_seed is None:
            # A rank that has run out gets an empty batch: Lightning skips the hooks of a rank that has none.
            for number in range(rank, len(self) * count, count):
                yield Draw(np.arange(number * size, min(self.rows, (number + 1) * size)), ())
            return
        # The last batch is filled from the epoch's start: BatchNorm fails on a batch of one.
        order = np.resize(
            np.random.default_rng([self.shuffle_seed, self.epoch]).permutation(self.rows), (len(self), size)
        )
        for step, rows in enumerate(order):
            own = np.array_split(rows, count)[rank]
            yield Draw(own, (self.shuffle_seed, self.epoch, step, rank), len(own) * count / size)


def array_reader(array: Pixels, device: torch.device, run: int | None = None) -> Reader:
    """Reads rows of a mapped array, or of a copy of it on `device`. With `run`, that many bytes from each index."""
    if device == CPU:
        source = sliding_window_view(array, run) if run else array
        return lambda rows: torch.from_numpy(source[rows])
    resident = torch.empty(array.shape, dtype=torch.uint8, device=device)
    for start in range(0, len(array), step := max(1, 2**26 // array[0].size)):
        resident[start : start + step] = torch.from_numpy(array[start : start + step].copy())
    resident = resident.unfold(0, run, 1) if run else resident
    return lambda rows: resident[send(torch.from_numpy(rows), device)]


class PackReader(Dataset[Batch]):
    """Reads batches from the mapped pack, or from a copy of it on `device`."""

    def __init__(self, pack: Pack, device: torch.device = CPU, stage: Callable[[Batch], Batch] | None = None) -> None:
        self.pack, self.device, self.stage = pack, device, stage
        self.read_images = array_reader(pack.images(), device)
        self.read_targets = BATCH_OF_KIND[type(pack.samples[0].target)].reader(
            pack, partial(array_reader, device=device)
        )

    def __getitem__(self, draw: Draw) -> Batch:
        batch = Batch(self.read_images(draw.rows), self.read_targets(draw.rows), self.pack.extents[draw.rows], draw)
        return self.stage(batch) if self.stage else batch

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process maps the pack itself, instead of receiving a copy of its pixels.
        return PackReader, (self.pack, CPU, self.stage)
