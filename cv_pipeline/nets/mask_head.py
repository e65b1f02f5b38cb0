"""A small mask head after Mask R-CNN (He et al., 2017), which looks at each object in a detailed map."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.object_heads import DetailMap
from cv_pipeline.targets.instances import MIN_SCORE
from cv_pipeline.targets.object_masks import GRID

_SIDE = GRID // 2
_MOST_AT_ONCE = 128


def cell_centres(frames: Tensor, side: int = GRID) -> Tensor:
    """(..., side, side, 2) the x and y of a grid over each frame, given as (..., 4, 2) corners."""
    shares = ((torch.arange(side, device=frames.device) + 0.5) / side)[:, None]
    origin, across, _, down = frames[..., None, None, :].unbind(-4)
    return origin + shares * (across - origin) + shares[:, None] * (down - origin)


class MaskNetwork(nn.Module):
    """Knowing where in the box each cell lies, it can tell the box's own object from a neighbour that touches it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(1, width, _SIDE, _SIDE))
        self.near = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
        self.far = nn.Sequential(
            nn.Conv2d(width, width, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.mix = nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
        self.last = nn.Conv2d(width, 4, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=1)

    def forward(self, crops: Tensor) -> Tensor:
        near = self.near(in_layout_for_device(crops + self.places))
        mixed = self.mix(near + F.interpolate(self.far(near), scale_factor=2.0, mode="nearest"))
        return F.pixel_shuffle(self.last(mixed), 2)[:, 0]


class MaskFeatures(NamedTuple):
    detail: Tensor
    """(1, C, B × rows, columns) the batch as one tall map, so that objects of any of its images take one call."""
    rows: int
    stride: int
    network: MaskNetwork

    def logits(self, images: Tensor, frames: Tensor) -> Tensor:
        """(N, GRID, GRID) over (N, 4, 2) frames, in the `images` of these numbers."""
        (_, channels, all_rows, columns), rows = self.detail.shape, self.rows
        x, y = (cell_centres(frames, _SIDE) / self.stride).unbind(3)
        y = y.clamp(0.5, rows - 0.5) + rows * images[:, None, None]
        grid = torch.stack([x.clamp(0.5, columns - 0.5) / columns, y / all_rows], 3) * 2 - 1
        crops = F.grid_sample(self.detail, grid.view(1, -1, _SIDE, 2), align_corners=False)
        logits: Tensor = self.network(crops.view(channels, -1, _SIDE, _SIDE).transpose(0, 1))
        return logits

    def of_objects(self, frames: Tensor, scores: Tensor, use: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """(B, K, ...) what `use` makes of the logits and frames. Rows that hold no object take no time, and are 0."""
        # The first row is added, as a network cannot run on none.
        rows, flat = F.pad((scores.flatten() >= MIN_SCORE).nonzero()[:, 0], (1, 0)), frames.flatten(0, 1)
        parts = [rows] if torch.onnx.is_in_onnx_export() else rows.split(_MOST_AT_ONCE)
        found = torch.cat([use(self.logits(part // scores.shape[1], flat[part]), flat[part]) for part in parts])
        every = found.new_zeros(scores.numel(), *found.shape[1:]).index_put((rows,), found)
        return every.view(*scores.shape, *found.shape[1:])


class MaskBranch(nn.Module):
    def __init__(self, channels: Sequence[int], strides: Sequence[float], fpn: FPN) -> None:
        super().__init__()
        self.detail, self.network = DetailMap(channels, strides, fpn, fpn.width // 2), MaskNetwork(fpn.width // 2)

    def forward(self, maps: Sequence[Tensor], finest: Tensor, size: Sequence[int]) -> MaskFeatures:
        detail = self.detail(maps, finest, size).float()
        tall = detail.permute(0, 2, 3, 1).flatten(0, 1)[None].permute(0, 3, 1, 2)
        return MaskFeatures(tall, detail.shape[2], self.detail.stride, self.network)
