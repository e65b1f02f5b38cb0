"""`Instances` as tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.target_batches.base import MakeCutter, MakeReader, SpatialBatch, Warp, Windows
from cv_pipeline.targets import Instances
from cv_pipeline.targets.fields import Field, PerObject

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack

_MIN_VISIBLE = 0.3
"""A box with less of its area left in view becomes an ignore region."""


def _in_pack_pixels(pack: "Pack") -> list[Instances]:
    samples: Sequence[Any] = pack.samples
    packed = (sample.target.with_fields(lambda one: one.packed()) for sample in samples)
    return [
        one.moved(pack.resize.place(sample.header.size).to_input) for one, sample in zip(packed, samples, strict=True)
    ]


def _with_floats_as(dtype: type, objects: Instances) -> Instances:
    return objects.map(lambda column: column.astype(dtype) if column.dtype.kind == "f" else column)


def _padder(images: Sequence[Instances]) -> Callable[[Integers], Instances]:
    """A function from images' numbers to their objects, with (B, M, ...) in each column."""
    counts = np.array([len(objects) for objects in images])
    starts, every = counts.cumsum() - counts, _with_floats_as(np.float32, Instances.concatenate(images))
    # The last row is the padding.
    every = every.map(lambda column: np.concatenate([column, np.zeros((1, *column.shape[1:]), column.dtype)]))
    every.labels[-1] = -1

    def pad(rows: Integers) -> Instances:
        slots = np.arange(counts[rows].max(initial=1))
        return every[np.where(slots < counts[rows, None], starts[rows, None] + slots, -1)]

    return pad


@dataclass(frozen=True)
class BoxBatch(PerObject, SpatialBatch):
    """The `Instances` of B images, padded to the most objects that one of them has."""

    xyxy: Tensor
    """(B, M, 4)"""
    labels: Tensor
    """(B, M), -1 for padding."""
    ignored: Tensor
    """(B, M)"""
    fields: Mapping[str, Field] = field(default_factory=dict)
    """Each with (B, M, ...) `values`, which are NaN where an object has none."""

    @classmethod
    def _of(cls, padded: Instances) -> Self:
        tensors = padded.map(torch.from_numpy)
        return cls(**{name: value for name, value in vars(tensors).items() if value is not None})

    @classmethod
    def reader(cls, pack: "Pack", make_reader: MakeReader) -> Callable[[Integers], Self]:
        pad = _padder(_in_pack_pixels(pack))
        return lambda rows: cls._of(pad(rows))

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls._of(_padder(targets)(np.arange(len(targets))))

    @classmethod
    def window_reader(cls, pack: "Pack", make_cutter: MakeCutter) -> Callable[[Windows], Self]:
        """Boxes keep their whole size, so that `warped` can tell how much of each stays in view."""
        pad = _padder(_in_pack_pixels(pack))

        def cut(windows: Windows) -> Any:
            objects = pad(windows.rows).shifted(-windows.origins.astype(np.float32))
            xyxy, labels = objects.xyxy, objects.labels
            seen = (labels >= 0) & (xyxy[..., 2:] > 0).all(2) & (xyxy[..., :2] < windows.extents[:, None]).all(2)
            kept = np.arange(len(seen))[:, None], np.argsort(~seen, 1, kind="stable")[:, : seen.sum(1).max(initial=1)]
            return cls._of(replace(objects, labels=np.where(seen, labels, -1))[kept])

        return cut

    @classmethod
    def object_points(cls, pack: "Pack") -> tuple[Integers, Integers, Floats]:
        samples: Sequence[Any] = pack.samples
        wanted = [one.target[~one.target.ignored] for one in samples]
        every, rows = Instances.concatenate(wanted), np.repeat(np.arange(len(pack)), [len(one) for one in wanted])
        scales = pack.extents / [one.header.size for one in samples]
        return rows, every.labels, (every.xyxy[:, :2] + every.xyxy[:, 2:]) / 2 * scales[rows]

    def unstack(self) -> list[Instances]:
        padded = _with_floats_as(np.float64, Instances(**vars(self.map(lambda column: column.cpu().numpy()))))
        return [padded[image, labels >= 0] for image, labels in enumerate(padded.labels)]

    def in_few_shapes(self) -> Self:
        count = self.labels.shape[1]
        spare = (0, 4 ** math.ceil(math.log(max(count, 16), 4)) - count)
        if not any(spare):
            return self
        padded = self.map(lambda column: F.pad(column, (0, 0) * (column.ndim - 2) + spare))
        return replace(padded, labels=F.pad(self.labels, spare, value=-1))

    def warped(self, warp: Warp) -> Self:
        corners = warp.move(self.xyxy.unflatten(2, (2, 2)))
        whole = torch.cat([corners.amin(2), corners.amax(2)], 2)
        clipped = whole.clamp(min=0)
        clipped[..., 0::2].clamp_(max=warp.grid.shape[2])
        clipped[..., 1::2].clamp_(max=warp.grid.shape[1])
        area, whole_area = ((boxes[..., 2:] - boxes[..., :2]).prod(2) for boxes in (clipped, whole))
        labels = self.labels.masked_fill(area <= 0, -1)
        ignored = (self.ignored | (area < _MIN_VISIBLE * whole_area)) & (labels >= 0)
        size = warp.grid.shape[2], warp.grid.shape[1]
        fields = {name: one.in_frame(size) for name, one in self.moved_fields(warp.move).items()}
        return replace(self, xyxy=clipped, labels=labels, ignored=ignored, fields=fields)
