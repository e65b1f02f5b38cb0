"""Looking at each object by itself: crops of a batch's maps, and running a small network on those that matter."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_AT_ONCE = 128


def cell_centres(frames: Tensor, side: int) -> Tensor:
    """(..., side, side, 2) the x and y of a grid over each frame, given as (..., 4, 2) corners."""
    shares = ((torch.arange(side, device=frames.device) + 0.5) / side)[:, None]
    origin, across, _, down = frames[..., None, None, :].unbind(-4)
    return origin + shares * (across - origin) + shares[:, None] * (down - origin)


class TallMap(NamedTuple):
    """A batch's maps one below the other, so that objects of any of its images take one call."""

    values: Tensor
    """(1, C, B × rows, columns)"""
    rows: int
    stride: int

    @classmethod
    def of(cls, maps: Tensor, stride: int) -> "TallMap":
        return cls(maps.float().permute(0, 2, 3, 1).flatten(0, 1)[None].permute(0, 3, 1, 2), maps.shape[2], stride)

    def crops(self, images: Tensor, frames: Tensor, side: int) -> Tensor:
        """(N, C, side, side) over (N, 4, 2) frames, in the `images` of these numbers."""
        (_, channels, all_rows, columns), rows = self.values.shape, self.rows
        x, y = (cell_centres(frames, side) / self.stride).unbind(3)
        y = y.clamp(0.5, rows - 0.5) + rows * images[:, None, None]
        grid = torch.stack([x.clamp(0.5, columns - 0.5) / columns, y / all_rows], 3) * 2 - 1
        crops = F.grid_sample(self.values, grid.view(1, -1, side, 2), align_corners=False)
        return crops.view(channels, -1, side, side).transpose(0, 1)


def for_objects(is_wanted: Tensor, places: Tensor, use: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """(B, K, ...) what `use` makes of (N,) image numbers and (N, ...) `places`. Other rows take no time, and are 0."""
    # The first row is added, as a network cannot run on none.
    rows, flat = F.pad(is_wanted.flatten().nonzero()[:, 0], (1, 0)), places.flatten(0, 1)
    parts = [rows] if torch.onnx.is_in_onnx_export() else rows.split(_MOST_AT_ONCE)
    images = torch.arange(is_wanted.shape[0], device=rows.device)[:, None].expand_as(is_wanted).flatten()
    found = torch.cat([use(images[part], flat[part]) for part in parts])
    every = found.new_zeros(is_wanted.numel(), *found.shape[1:]).index_put((rows,), found)
    return every.view(*is_wanted.shape, *found.shape[1:])
