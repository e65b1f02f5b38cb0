"""Training on windows of images: where they lie, and reading a batch of them from a ragged pack."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.batch import Batch, Draw, send
from cv_pipeline.data.loading.batches import CPU, array_reader
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.data.target_batches.base import Cutter, SpatialBatch, Windows
from cv_pipeline.images import Pixels
from cv_pipeline.resizing import PAD_GREY

_ON_OBJECTS = 0.5
_MOST_OFF_CENTRE = 0.45


class WindowSampler:
    """Half of the windows lie anywhere. The others hold an object of a class that is drawn first, all classes alike."""

    def __init__(self, pack: Pack, targets: type[SpatialBatch], side: int) -> None:
        self.targets, self.sizes, self.side = targets, pack.extents, side
        self.area_up_to = self.sizes.prod(1).cumsum()
        rows, labels, points = targets.object_points(pack)
        order = np.argsort(labels, kind="stable")
        self.rows, self.points = rows[order], points[order]
        _, self.class_starts, self.class_counts = np.unique(labels[order], return_index=True, return_counts=True)

    def __call__(self, draw: Draw) -> tuple[Integers, Floats]:
        """For each of a batch's rows, a window's own row of the pack, and its (x, y) centre."""
        # A batch to be scored has no seed, and gets the same windows every time.
        rng, count = np.random.default_rng([1, *(draw.seed or draw.rows[:1])]), len(draw.rows)
        rows = self.area_up_to.searchsorted(rng.integers(self.area_up_to[-1], size=count), "right")
        centres = rng.random((count, 2)) * self.sizes[rows]
        if len(self.rows):
            aimed = np.flatnonzero(rng.random(count) < _ON_OBJECTS)
            classes = rng.integers(len(self.class_starts), size=len(aimed))
            chosen = self.class_starts[classes] + rng.integers(self.class_counts[classes])
            offsets = rng.uniform(-_MOST_OFF_CENTRE, _MOST_OFF_CENTRE, (len(aimed), 2)) * self.side
            rows[aimed], centres[aimed] = self.rows[chosen], self.points[chosen] + offsets
        return rows, centres


class WindowReader(Dataset[Batch]):
    """Reads squares of `side`, which may be larger than the network's input so that augmentation can zoom out."""

    def __init__(
        self,
        pack: Pack,
        sampler: WindowSampler,
        side: int,
        device: torch.device = CPU,
        stage: Callable[[Batch], Batch] | None = None,
    ) -> None:
        self.pack, self.sampler, self.side, self.device, self.stage = pack, sampler, side, device, stage
        self.cut_images = self._cutter(pack.images(), PAD_GREY)
        self.cut_targets = sampler.targets.window_reader(pack, self._cutter)

    def _cutter(self, array: Pixels, fill: int) -> Cutter:
        """Each line of a window is one run of bytes in the pack, so a batch is one indexed read."""
        side, channels = self.side, array[0].size
        read = array_reader(array.reshape(-1), self.device, run=side * channels)

        def cut(windows: Windows) -> Tensor:
            rows, origins, extents = windows
            lines = origins[:, 1:] + np.minimum(np.arange(side), extents[:, 1:] - 1)
            starts = self.pack.offsets[rows, None] + lines * self.pack.extents[rows, :1] + origins[:, :1]
            pixels = read(starts * channels).view(len(rows), side, side, channels)
            if (extents < side).any():
                beyond = send(torch.from_numpy(np.arange(side) >= extents[..., None]), self.device)
                pixels.masked_fill_(beyond[:, 0, None, :, None] | beyond[:, 1, :, None, None], fill)
            return pixels.view(len(rows), side, side, *array.shape[1:])

        return cut

    def __getitem__(self, draw: Draw) -> Batch:
        rows, centres = self.sampler(draw)
        sizes = self.pack.extents[rows]
        origins = np.rint(centres - self.side / 2).astype(np.int64).clip(0, np.maximum(0, sizes - self.side))
        windows = Windows(rows, origins, np.minimum(sizes - origins, self.side))
        images, targets = self.cut_images(windows), self.cut_targets(windows)
        batch = Batch(images, targets, windows.extents, draw, centres - origins, parts=self.pack.parts[rows])
        return self.stage(batch) if self.stage else batch

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowReader, (self.pack, self.sampler, self.side, CPU, self.stage)
