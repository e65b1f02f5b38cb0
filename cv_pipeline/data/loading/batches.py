"""Which rows make each batch, and reading them from a pack in one step."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import Dataset, DistributedSampler

from cv_pipeline import ranks
from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.batch import Batch, Draw, send
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.data.target_batches.base import Reader, TargetBatch
from cv_pipeline.images import Pixels

CPU = torch.device("cpu")


class BatchSampler(DistributedSampler[Draw]):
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

    def __init__(
        self,
        pack: Pack,
        targets: type[TargetBatch],
        device: torch.device = CPU,
        stage: Callable[[Batch], Batch] | None = None,
        windows: Callable[[Draw], tuple[Integers, Floats]] | None = None,
    ) -> None:
        """`windows` chooses the rows afresh, each with the centre of a window that the batch stage will cut."""
        self.pack, self.targets, self.stage, self.windows = pack, targets, stage, windows
        self.read_images = array_reader(pack.images(), device)
        self.read_targets = targets.reader(pack, partial(array_reader, device=device))

    def __getitem__(self, draw: Draw) -> Batch:
        rows, centres = self.windows(draw) if self.windows else (draw.rows, None)
        images, targets, pack = self.read_images(rows), self.read_targets(rows), self.pack
        batch = Batch(images, targets, pack.extents[rows], draw._replace(rows=rows), centres, parts=pack.parts[rows])
        return self.stage(batch) if self.stage else batch

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process maps the pack itself, instead of receiving a copy of its pixels.
        return PackReader, (self.pack, self.targets, CPU, self.stage, self.windows)
