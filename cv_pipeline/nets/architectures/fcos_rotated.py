"""FCOS for rotated boxes.

A rectangle is the same after half a turn, and a square after a quarter, so an angle would jump. Here a box is seven
numbers that never do: its centre, the log of its size, the direction of its axes as the cosine and sine of four times
the angle, and the log of its aspect times the cosine and sine of twice the angle of its long side.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cv_pipeline.nets.architectures.fcos import MOST_LEVELS, DenseHead
from cv_pipeline.nets.detector import Cells, Detector, rows_at
from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.object_heads import CellOutputs
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.ops.torch_boxes import around, matrix_nms, rotated_ious
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.instances import MIN_SCORE

_MOST_LOG = 5.0


def _doubled(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A unit vector at twice the angle."""
    return x * x - y * y, 2 * x * y


def to_numbers(corners: Tensor) -> Tensor:
    """(..., 7) from (..., 4, 2). Stretching may have made a parallelogram of it."""
    edges = corners[..., [1, 3], :] - corners[..., :1, :]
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
    dx = (size + aspect / 2).exp() * numbers.new_tensor([-0.5, 0.5, 0.5, -0.5])
    dy = (size - aspect / 2).exp() * numbers.new_tensor([-0.5, -0.5, 0.5, 0.5])
    return torch.stack([x + dx * angle.cos() - dy * angle.sin(), y + dx * angle.sin() + dy * angle.cos()], -1)


def numbers_at(raw: Cells, cells: Tensor) -> Tensor:
    """The centre and the size start from the cell's upright box."""
    boxes, values = raw.boxes_at(cells), rows_at(raw.further, cells).float()
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0.5)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + 0.1 * values[..., :2] * sides.detach()
    size = sides.log().mean(-1, keepdim=True) + 0.5 * values[..., 2:3].clamp(-_MOST_LOG, _MOST_LOG)
    return torch.cat([centres, size, values[..., 3:]], -1)


class RotatedHead(DenseHead):
    regression_layers = (*DenseHead.regression_layers, "turns.last")

    def __init__(self, fpn: FPN, num_classes: int) -> None:
        super().__init__(fpn, num_classes)
        self.turns = CellOutputs(fpn.width, len(fpn.strides[:MOST_LEVELS]), 7)

    def on_levels(self, maps: Sequence[Tensor]) -> Cells:
        return super().on_levels(maps)._replace(further=self.turns(maps))


class RotatedFCOS(Detector):
    task = "rotated_detection"
    field_names = ("corners",)

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return RotatedHead(FPN(channels, strides, architecture), self.num_classes)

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
        corners, keep = to_corners(chosen), self.reaches_threshold(best, chosen_labels, decoding)
        return self.in_input(around(corners)), best, chosen_labels, keep, corners
