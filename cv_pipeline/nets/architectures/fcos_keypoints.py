"""FCOS with keypoints, after CenterNet (Zhou et al., 2019).

Each cell guesses where its object's points are, and how far off it may be. A heat map for each point then gives the
exact place: the peak that is likeliest, given that guess.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.architectures.fcos import MOST_LEVELS, DenseHead
from cv_pipeline.nets.detector import Cells, Detector, rows_at
from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.object_heads import CellOutputs, DetailMap
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.ops.torch_boxes import sides_of

_PEAKS = 64
_WORST_MERIT = -14.0
"""A peak that is less likely than this, in log terms against the best there could be, loses to the guess itself."""


class Guesses(NamedTuple):
    points: Tensor
    """(B, ..., K, 2)"""
    spreads: Tensor
    """(B, ..., K) the expected distance from the truth along each axis."""
    seen: Tensor
    """(B, ..., K) logits."""


class PointMaps(NamedTuple):
    of_cells: Tensor
    """(B, cells, 4 × K)"""
    heat: Tensor
    """(B, K, rows, columns) the log of each map's share at each cell."""
    stride: int
    trust: Tensor
    """(2,) how much a peak's share and its merit add to a point's logit."""

    def guesses(self, raw: Cells, cells: Tensor) -> Guesses:
        """Offsets and spreads are in units of the cell's own box."""
        boxes = raw.boxes_at(cells).detach()[..., None, :]
        centres, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, sides_of(boxes)[..., :2]
        values = rows_at(self.of_cells, cells).float().unflatten(-1, (-1, 4))
        spreads = sides.mean(-1) * (values[..., 2].clamp(-3, 3) - 2).exp()
        return Guesses(centres + values[..., :2] * sides, spreads, values[..., 3])

    def peaks(self) -> tuple[Tensor, Tensor]:
        """The (B, K, peaks, 2) centres of mass of the heaviest 3×3 neighbourhoods, and the logs of their shares."""
        shares, (rows, columns) = self.heat.detach().exp(), self.heat.shape[2:]
        tops = shares * (shares >= F.max_pool2d(shares, 3, 1, 1))
        heights, index = tops.flatten(2).topk(min(_PEAKS, rows * columns))
        x = index % columns
        y, steps = ((index - x) / columns).round().long(), torch.arange(3, device=index.device)
        across, down = steps.repeat(3), steps[:, None].expand(3, 3).flatten()
        near = (y[..., None] + down) * (columns + 2) + x[..., None] + across
        around = F.pad(shares, (1, 1, 1, 1)).flatten(2).gather(2, near.flatten(2)).view_as(near) + 1e-12
        mass = around.sum(3)
        centres = torch.stack([x + (around * across).sum(3) / mass, y + (around * down).sum(3) / mass], 3)
        return (centres - 0.5) * self.stride, (mass * (heights > 0) + 1e-30).log()

    def located(self, guesses: Guesses) -> tuple[Tensor, Tensor]:
        """(B, N, K, 2) points from (B, N, ...) guesses, and the logits of their being visible there."""
        (places, shares), guessed = self.peaks(), guesses.points.detach()
        distances = (places[:, None] - guessed[:, :, :, None]).abs().sum(4)
        merits = (shares - shares[..., :1])[:, None] - distances / guesses.spreads.detach()[..., None]
        merit, best = merits.max(3)
        best = best.transpose(1, 2)
        chosen = places.gather(2, best[..., None].expand(-1, -1, -1, 2)).transpose(1, 2)
        share = shares.gather(2, best).transpose(1, 2)
        evidence = self.trust[0] * (share.clamp(min=-8) + 2) + self.trust[1] * merit.clamp(min=_WORST_MERIT) / 4
        return torch.where(merit[..., None] > _WORST_MERIT, chosen, guessed), guesses.seen + evidence


class KeypointHead(DenseHead):
    point_layers = ("points.last", "heat.1")
    """Their tensors have the same number of rows for each point in turn."""
    regression_layers = (*DenseHead.regression_layers, *point_layers)

    def __init__(
        self, channels: list[int], strides: list[float], architecture: Architecture, num_classes: int, points: int
    ) -> None:
        super().__init__(FPN(channels, strides, architecture), num_classes)
        width = architecture.width
        self.points = CellOutputs(width, len(self.pyramid.strides[:MOST_LEVELS]), 4 * points)
        self.detail = DetailMap(channels, strides, self.pyramid, width)
        self.heat = nn.Sequential(conv_block(width, width), nn.Conv2d(width, points, 1))
        self.trust = nn.Parameter(torch.tensor([0.5, 0.5]))

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        levels = self.pyramid(maps, size)
        logits = self.heat(self.detail(maps, levels[0], size)).float()
        heat = logits.flatten(2).log_softmax(2).view(logits.shape)
        return self.on_levels(levels)._replace(
            further=PointMaps(self.points(levels), heat, self.detail.stride, self.trust)
        )


class KeypointFCOS(Detector):
    task = "keypoints"
    field_names = ("keypoints",)

    def build_head(
        self, channels: list[int], strides: list[float], architecture: Architecture, points: int = 1
    ) -> nn.Module:
        return KeypointHead(channels, strides, architecture, self.num_classes, points)

    def fields_at(self, raw: Cells, cells: Tensor) -> tuple[Tensor, ...]:
        points, logits = raw.further.located(raw.further.guesses(raw, cells))
        return (torch.cat([points, logits.sigmoid()[..., None]], 3),)
