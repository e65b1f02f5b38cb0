"""Each kind of target as tensors for a whole batch, in the pixels of the network's input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.data.pack import Pack
from cv_pipeline.images import Pixels
from cv_pipeline.targets import VOID, Boxes, Label, Mask, Tags, Target, Values
from cv_pipeline.targets.base import Floats, Integers
from cv_pipeline.targets.objects import run_starts

Reader = Callable[[Integers], Tensor]
MakeReader = Callable[[Pixels], Reader]

_MOST_ANCHORS = 512
"""Of one class in one mask."""
_MIN_VISIBLE = 0.3
"""A box with less of its area left in view becomes an ignore region."""


class Windows(NamedTuple):
    rows: Integers
    """(B,) in the pack."""
    origins: Integers
    """(B, 2) the top left corners."""
    extents: Integers
    """(B, 2) how far the pictures reach from there, up to the windows' side."""


Cutter = Callable[[Windows], Tensor]
MakeCutter = Callable[[Pixels, int], Cutter]
"""Takes a ragged array, and what to fill in beyond a picture's edge."""


class Warp(NamedTuple):
    """Output pixel (x, y) shows the source at `origin + step * (x, y)`."""

    origin: Tensor
    """(B, 2)"""
    step: Tensor
    """(B, 2), negative for a flip."""
    grid: Tensor
    """(B, height, width, 2), the same for `grid_sample`."""


@dataclass(frozen=True)
class TargetBatch(ABC):
    @classmethod
    @abstractmethod
    def reader(cls, pack: Pack, make_reader: MakeReader) -> Callable[[Integers], Self]:
        """A function from a pack's row numbers to their targets, with no loop over them."""

    @classmethod
    @abstractmethod
    def stack(cls, targets: Sequence[Any]) -> Self: ...

    @abstractmethod
    def unstack(self) -> Sequence[Target]: ...

    def warped(self, warp: Warp) -> "TargetBatch":
        return self

    def in_few_shapes(self) -> "TargetBatch":
        """The same, padded so that a compiled step meets only a few shapes."""
        return self

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(function, vars(self).values()))


@dataclass(frozen=True)
class _RowBatch(TargetBatch):
    """For targets of whole images, which make one row each in one tensor."""

    @classmethod
    def reader(cls, pack: Pack, make_reader: MakeReader) -> Callable[[Integers], Self]:
        every = cls.stack([sample.target for sample in pack.samples])
        return lambda rows: every.map(lambda tensor: torch.from_numpy(tensor.numpy()[rows]))


@dataclass(frozen=True)
class LabelBatch(_RowBatch):
    labels: Tensor
    """(B,)"""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.tensor([target.index for target in targets]))

    def unstack(self) -> list[Label]:
        return [Label(index) for index in self.labels.tolist()]


@dataclass(frozen=True)
class TagBatch(_RowBatch):
    present: Tensor
    """(B, classes) booleans."""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([target.present for target in targets])))

    def unstack(self) -> list[Tags]:
        return [Tags(row) for row in self.present.cpu().numpy()]


@dataclass(frozen=True)
class ValueBatch(_RowBatch):
    values: Tensor
    """(B, targets) in the user's units, with NaN where a label has no value."""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([target.values for target in targets], dtype=np.float32)))

    def unstack(self) -> list[Values]:
        return [Values(row) for row in self.values.cpu().double().numpy()]


@dataclass(frozen=True)
class PlaceBatch(TargetBatch):
    """For targets that say where things are, and so can be cut into windows."""

    @classmethod
    @abstractmethod
    def window_reader(cls, pack: Pack, make_cutter: MakeCutter) -> Callable[[Windows], Self]: ...

    @classmethod
    @abstractmethod
    def anchors(cls, pack: Pack) -> tuple[Integers, Integers, Floats]:
        """Points on the objects: each one's row of the pack, its class, and its (x, y)."""


@dataclass(frozen=True)
class BoxBatch(PlaceBatch):
    """Padded to the most boxes that an image of the batch has."""

    xyxy: Tensor
    """(B, M, 4)"""
    labels: Tensor
    """(B, M), -1 for padding."""
    ignored: Tensor
    """(B, M)"""

    @classmethod
    def _gatherer(cls, targets: Sequence[Any], scales: Sequence[Any]) -> Callable[[Integers], Self]:
        counts = np.array([len(boxes) for boxes in targets])
        starts = counts.cumsum() - counts
        # The last row is the padding.
        xyxy = np.concatenate(
            [*(boxes.xyxy * scale for boxes, scale in zip(targets, scales, strict=True)), np.zeros((1, 4))],
            dtype=np.float32,
        )
        labels = np.concatenate([*(boxes.labels for boxes in targets), [-1]])
        ignored = np.concatenate([*(boxes.ignored for boxes in targets), [False]])

        def gather(rows: Integers) -> Any:
            slots = np.arange(counts[rows].max(initial=1))
            index = np.where(slots < counts[rows, None], starts[rows, None] + slots, -1)
            return cls(*(torch.from_numpy(column[index]) for column in (xyxy, labels, ignored)))

        return gather

    @classmethod
    def reader(cls, pack: Pack, make_reader: MakeReader) -> Callable[[Integers], Self]:
        return cls._of_pack(pack)

    @classmethod
    def _of_pack(cls, pack: Pack) -> Callable[[Integers], Self]:
        scales = [pack.resize.place(sample.header.size).scale for sample in pack.samples]
        return cls._gatherer([sample.target for sample in pack.samples], scales)

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls._gatherer(targets, [1.0] * len(targets))(np.arange(len(targets)))

    @classmethod
    def window_reader(cls, pack: Pack, make_cutter: MakeCutter) -> Callable[[Windows], Self]:
        """Boxes keep their whole size, so that `warped` can tell how much of each stays in view."""
        read = cls._of_pack(pack)

        def cut(windows: Windows) -> Any:
            xyxy, labels, ignored = (tensor.numpy() for tensor in vars(read(windows.rows)).values())
            xyxy = xyxy - np.tile(windows.origins, 2)[:, None].astype(np.float32)
            seen = (labels >= 0) & (xyxy[..., 2:] > 0).all(2) & (xyxy[..., :2] < windows.extents[:, None]).all(2)
            kept = np.arange(len(seen))[:, None], np.argsort(~seen, 1, kind="stable")[:, : seen.sum(1).max(initial=1)]
            return cls(*(torch.from_numpy(column[kept]) for column in (xyxy, np.where(seen, labels, -1), ignored)))

        return cut

    @classmethod
    def anchors(cls, pack: Pack) -> tuple[Integers, Integers, Floats]:
        wanted = [one.target[~one.target.ignored] for one in pack.samples if isinstance(one.target, Boxes)]
        centres = np.concatenate([boxes.xyxy[:, :2] + boxes.xyxy[:, 2:] for boxes in wanted]) / 2 * pack.resize.scale
        rows = np.repeat(np.arange(len(pack)), [len(boxes) for boxes in wanted])
        return rows, np.concatenate([boxes.labels for boxes in wanted]), centres

    def unstack(self) -> list[Boxes]:
        rows = zip(self.xyxy.double().cpu().numpy(), self.labels.cpu().numpy(), self.ignored.cpu().numpy(), strict=True)
        return [Boxes(xyxy, labels, ignored)[labels >= 0] for xyxy, labels, ignored in rows]

    def in_few_shapes(self) -> "BoxBatch":
        count = self.labels.shape[1]
        spare = (0, 4 ** math.ceil(math.log(max(count, 16), 4)) - count)
        return BoxBatch(
            F.pad(self.xyxy, (0, 0, *spare)), F.pad(self.labels, spare, value=-1), F.pad(self.ignored, spare)
        )

    def warped(self, warp: Warp) -> "BoxBatch":
        corners = (self.xyxy.unflatten(2, (2, 2)) - warp.origin[:, None, None]) / warp.step[:, None, None]
        whole = torch.cat([corners.amin(2), corners.amax(2)], 2)
        clipped = whole.clamp(min=0)
        clipped[..., 0::2].clamp_(max=warp.grid.shape[2])
        clipped[..., 1::2].clamp_(max=warp.grid.shape[1])
        area, whole_area = ((boxes[..., 2:] - boxes[..., :2]).prod(2) for boxes in (clipped, whole))
        labels = self.labels.masked_fill(area <= 0, -1)
        return BoxBatch(clipped, labels, (self.ignored | (area < _MIN_VISIBLE * whole_area)) & (labels >= 0))


@dataclass(frozen=True)
class MaskBatch(PlaceBatch):
    classes: Tensor
    """(B, height, width) uint8, with VOID for padding."""

    @classmethod
    def reader(cls, pack: Pack, make_reader: MakeReader) -> Callable[[Integers], Self]:
        read = make_reader(pack.masks())
        return lambda rows: cls(read(rows))

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([mask.pixels() for mask in targets])))

    @classmethod
    def window_reader(cls, pack: Pack, make_cutter: MakeCutter) -> Callable[[Windows], Self]:
        cut = make_cutter(pack.masks(), VOID)
        return lambda windows: cls(cut(windows))

    @classmethod
    def anchors(cls, pack: Pack) -> tuple[Integers, Integers, Floats]:
        """The middles of runs of equal pixels. So an object counts by its height, and small ones are not drowned."""
        masks, found = pack.masks(), []
        for row in range(len(pack)):
            pixels = pack.picture(masks, row)
            starts = run_starts(pixels)
            middles = (starts + np.append(starts[1:], pixels.size) - 1) // 2
            labels = pixels.ravel()[starts]
            for label in np.unique(labels).tolist():
                own = middles[labels == label]
                y, x = np.divmod(own[:: -(-len(own) // _MOST_ANCHORS)], pixels.shape[1])
                found.append(np.column_stack([np.full_like(x, row), np.full_like(x, label), x, y]))
        anchors = np.concatenate(found)
        anchors = anchors[anchors[:, 1] != VOID]
        return anchors[:, 0], anchors[:, 1], anchors[:, 2:] + 0.5

    def unstack(self) -> list[Mask]:
        return [Mask.of(pixels) for pixels in self.classes.cpu().numpy()]

    def warped(self, warp: Warp) -> "MaskBatch":
        # Counted down from VOID, so that the zeros outside the source come out as void.
        sampled = F.grid_sample((VOID - self.classes[:, None]).float(), warp.grid, "nearest", align_corners=False)
        return MaskBatch(VOID - sampled[:, 0].byte())


BATCH_OF_KIND: dict[type[Target], type[TargetBatch]] = {
    Label: LabelBatch,
    Tags: TagBatch,
    Values: ValueBatch,
    Boxes: BoxBatch,
    Mask: MaskBatch,
}
