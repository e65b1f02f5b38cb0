"""FCOS for rotated boxes.

A rectangle is the same after half a turn, and a square after a quarter, so an angle would jump. Here a box is seven
numbers that never do: its centre, the log of its size, the direction of its axes as the cosine and sine of four times
the angle, and the log of its aspect times the cosine and sine of twice the angle of its long side.

A cell's own box is rough. So after NMS, the mask head paints the rectangle, and its moments give the final box.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cv_pipeline.nets.architectures.fcos import MOST_LEVELS
from cv_pipeline.nets.architectures.fcos_masks import MaskHead
from cv_pipeline.nets.detector import Cells, Detector, rows_at
from cv_pipeline.nets.mask_head import MaskFeatures
from cv_pipeline.nets.object_crops import cell_centres
from cv_pipeline.nets.object_heads import CellOutputs
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.ops.torch_boxes import around, matrix_nms, rotated_ious
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.instances import MIN_SCORE

_MOST_LOG = 5.0
_MARGIN = 0.2
_FLOOR = 0.2
"""A mask's fainter cells do not count, as those far out would outweigh all others."""


def _doubled(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A unit vector at twice the angle."""
    return x * x - y * y, 2 * x * y


def to_numbers(corners: Tensor) -> Tensor:
    """(..., 7) from (..., 4, 2). Stretching may have made a parallelogram of it."""
    edges = corners[..., 1::2, :] - corners[..., :1, :]
    lengths = edges.norm(dim=-1).clamp(min=1e-3)
    twice = _doubled(*(edges / lengths[..., None]).unbind(-1))
    axes = [(one * lengths).sum(-1) / lengths.sum(-1) for one in _doubled(*twice)]
    logs = lengths.log()
    aspect = [(logs[..., 0] - logs[..., 1]) * (one[..., 0] - one[..., 1]) / 2 for one in twice]
    return torch.cat([corners.mean(-2), torch.stack([logs.mean(-1), *axes, *aspect], -1)], -1)


def to_corners(numbers: Tensor) -> Tensor:
    """(..., 4, 2), clockwise as seen."""
    x, y, size, cos_4, sin_4, along, across = numbers[..., None].unbind(-2)
    angle = torch.atan2(sin_4, cos_4 + 1e-4) / 4
    aspect = (along * (2 * angle).cos() + across * (2 * angle).sin()).clamp(-_MOST_LOG, _MOST_LOG)
    half_width, half_height = (size + aspect / 2).exp() / 2, (size - aspect / 2).exp() / 2
    dx = torch.cat([-half_width, half_width, half_width, -half_width], -1)
    dy = torch.cat([-half_height, -half_height, half_height, half_height], -1)
    return torch.stack([x + dx * angle.cos() - dy * angle.sin(), y + dx * angle.sin() + dy * angle.cos()], -1)


def numbers_at(raw: Cells, cells: Tensor) -> Tensor:
    """The centre and the size start from the cell's upright box."""
    boxes, values = raw.boxes_at(cells), rows_at(raw.further.of_cells, cells).float()
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0.5)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + 0.1 * values[..., :2] * sides.detach()
    size = sides.log().mean(-1, keepdim=True) + 0.5 * values[..., 2:3].clamp(-_MOST_LOG, _MOST_LOG)
    return torch.cat([centres, size, values[..., 3:]], -1)


def frames_round(corners: Tensor) -> Tensor:
    """What the mask head looks at: each box with a margin, which for a thin one is wider than its share."""
    centres, halves = corners.mean(-2, keepdim=True), (corners[..., 1::2, :] - corners[..., :1, :]) / 2
    lengths = halves.norm(dim=-1, keepdim=True).clamp(min=1e-3)
    across, down = (halves * (1 + _MARGIN * (1 + lengths.mean(-2, keepdim=True) / lengths))).unbind(-2)
    return centres + torch.stack([-across - down, across - down, across + down, down - across], -2)


def numbers_of_mask(logits: Tensor, frames: Tensor) -> Tensor:
    """(N, 7) of the rectangle with the same moments as each mask. The fourth cumulant gives a square's angle too."""
    weights = (logits.float().sigmoid().flatten(1) - _FLOOR).clamp(1e-6, 1 - 2 * _FLOOR)
    weights, points = weights / weights.sum(1, keepdim=True), cell_centres(frames, logits.shape[1]).flatten(1, 2)
    centres = (weights[..., None] * points).sum(1)
    x, y = (points - centres[:, None]).unbind(2)
    spread = (weights * (x * x + y * y)).sum(1) + 1e-3
    twice = [one / spread[:, None] for one in _doubled(x, y)]
    second, fourth = ([(weights * one).sum(1) for one in parts] for parts in (twice, _doubled(*twice)))
    axes = torch.stack([3 * squared - one for squared, one in zip(_doubled(*second), fourth, strict=True)], 1)
    axes = axes / (axes.square().sum(1, keepdim=True) + 1e-6).sqrt()
    angle = torch.atan2(axes[:, 1], axes[:, 0] + 1e-4) / 2
    lean = (second[0] * angle.cos() + second[1] * angle.sin()).clamp(-0.9999, 0.9999)
    width, height = ((6 * spread * (1 + sign * lean)).log() / 2 for sign in (1, -1))
    aspect = [(width - height) * one for one in (angle.cos(), angle.sin())]
    return torch.cat([centres, (width + height)[:, None] / 2, axes, torch.stack(aspect, 1)], 1)


class Turns(NamedTuple):
    of_cells: Tensor
    """(B, cells, 7)"""
    masks: MaskFeatures


class RotatedHead(MaskHead):
    regression_layers = (*MaskHead.regression_layers, "turns.last")

    def __init__(self, channels: list[int], strides: list[float], architecture: Architecture, num_classes: int) -> None:
        super().__init__(channels, strides, architecture, num_classes)
        self.turns = CellOutputs(architecture.width, len(self.pyramid.strides[:MOST_LEVELS]), 7)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        levels = self.pyramid(maps, size)
        return self.on_levels(levels)._replace(further=Turns(self.turns(levels), self.masks(maps, levels[0], size)))


class RotatedFCOS(Detector):
    task = "rotated_detection"
    field_names = ("corners",)

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return RotatedHead(channels, strides, architecture, self.num_classes)

    def decode(self, raw: Cells, decoding: Decoding) -> tuple[Tensor, ...]:
        scores, labels, cells = self.candidates(raw, decoding)
        numbers = numbers_at(raw, cells)
        ious = rotated_ious(to_corners(numbers), labels, scores > MIN_SCORE)
        best, index = (scores * matrix_nms(ious, decoding.nms_iou)).topk(min(decoding.max_boxes, scores.shape[1]))
        chosen, chosen_labels = rows_at(numbers, index), labels.gather(1, index)
        if decoding.vote_iou is not None:
            # Box voting. These numbers can be averaged, as angles could not.
            weights = (rows_at(ious, index) - decoding.vote_iou).clamp(min=0) * scores[:, None]
            own = (1 - decoding.vote_iou) * best[..., None] + 1e-6
            chosen = (weights @ numbers + own * chosen) / (weights.sum(2, keepdim=True) + own)
        refined = raw.further.masks.of_objects(frames_round(to_corners(chosen)), best, numbers_of_mask)
        corners, keep = to_corners(refined), self.reaches_threshold(best, chosen_labels, decoding)
        return self.in_input(around(corners)), best, chosen_labels, keep, corners
