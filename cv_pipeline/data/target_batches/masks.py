"""Masks as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.target_batches.base import MakeCutter, MakeReader, SpatialBatch, Warp, Windows
from cv_pipeline.ops.components import run_starts
from cv_pipeline.targets import VOID, Mask

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack

_MOST_POINTS = 512
"""Of one class in one mask."""


@dataclass(frozen=True)
class MaskBatch(SpatialBatch):
    classes: Tensor
    """(B, height, width) uint8, with VOID for padding."""

    @classmethod
    def reader(cls, pack: "Pack", make_reader: MakeReader) -> Callable[[Integers], Self]:
        read = make_reader(pack.masks())
        return lambda rows: cls(read(rows))

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([mask.pixels() for mask in targets])))

    @classmethod
    def window_reader(cls, pack: "Pack", make_cutter: MakeCutter) -> Callable[[Windows], Self]:
        cut = make_cutter(pack.masks(), VOID)
        return lambda windows: cls(cut(windows))

    @classmethod
    def object_points(cls, pack: "Pack") -> tuple[Integers, Integers, Floats]:
        """The middles of runs of equal pixels. So an object counts by its height, and small ones are not drowned."""
        masks, found = pack.masks(), []
        for row in range(len(pack)):
            pixels = pack.picture(masks, row)
            starts = run_starts(pixels)
            middles = (starts + np.append(starts[1:], pixels.size) - 1) // 2
            labels = pixels.ravel()[starts]
            for label in np.unique(labels).tolist():
                own = middles[labels == label]
                y, x = np.divmod(own[:: -(-len(own) // _MOST_POINTS)], pixels.shape[1])
                found.append(np.column_stack([np.full_like(x, row), np.full_like(x, label), x, y]))
        points = np.concatenate(found)
        points = points[points[:, 1] != VOID]
        return points[:, 0], points[:, 1], points[:, 2:] + 0.5

    def unstack(self) -> list[Mask]:
        return [Mask.of(pixels) for pixels in self.classes.cpu().numpy()]

    def warped(self, warp: Warp) -> Self:
        # Counted down from VOID, so that the zeros outside the source come out as void.
        sampled = F.grid_sample((VOID - self.classes[:, None]).float(), warp.grid, "nearest", align_corners=False)
        return type(self)(VOID - sampled[:, 0].byte())
