"""An anchor-free detector: each cell gives class scores and its distances to a box's sides (Tian et al., 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.pyramid import Pyramid
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.targets.boxes import MIN_SCORE

_PRIOR = 0.01
_CANDIDATES_PER_BOX = 4
_MOST_LEVELS = 3
_BINS = 16
_BEHIND = 1.5
"""Distances count from this many strides behind a cell's centre, so that it can find a box that it is not inside."""


class Level(NamedTuple):
    stride: int
    rows: int
    columns: int


class Cells(NamedTuple):
    """Predictions of all cells, level after level and row after row."""

    logits: Tensor
    """(B, cells, classes)"""
    sides: Tensor
    """(B, cells, 4 × bins) logits of the distance to the left, top, right and bottom side (Li et al., 2020).

    Bins are evenly spaced in log distance, so that any level reaches across the whole input and is as exact,
    in proportion, for small boxes as for large ones.
    """
    centres: Tensor
    """(cells, 2)"""
    strides: Tensor
    """(cells, 1)"""
    levels: list[Level]

    @property
    def bin_width(self) -> float:
        return math.log(0.75 * max(self.levels[0].rows, self.levels[0].columns) + _BEHIND) / (_BINS - 1)

    def sides_at(self, cells: Tensor) -> Tensor:
        """(B, ..., 4, bins) for (B, ...) cell numbers."""
        index = cells.flatten(1)[..., None].expand(-1, -1, 4 * _BINS)
        return self.sides.gather(1, index).float().view(*cells.shape, 4, _BINS)

    def boxes_at(self, cells: Tensor) -> Tensor:
        """(B, ..., 4) as x0, y0, x1, y1 in input pixels."""
        bins = (self.sides_at(cells).softmax(-1) * torch.arange(_BINS, device=cells.device)).sum(-1)
        distances = ((bins * self.bin_width).exp() - _BEHIND) * self.strides[cells]
        centres = self.centres[cells]
        return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)

    def bins_for(self, cells: Tensor, boxes: Tensor) -> Tensor:
        """The reverse: (B, ..., 4, bins) shares of the two bins round each side of `boxes`."""
        centres = self.centres[cells]
        distances = torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1) / self.strides[cells]
        bins = ((distances + _BEHIND).clamp(min=1).log() / self.bin_width).clamp(max=_BINS - 1)
        return (1 - (bins[..., None] - torch.arange(_BINS, device=cells.device)).abs()).clamp(min=0)


class DenseHead(nn.Module):
    """Each level has its own two towers, for BatchNorm's sake. The last layers are shared."""

    def __init__(self, pyramid: Pyramid, num_classes: int) -> None:
        super().__init__()
        self.pyramid, width = pyramid, pyramid.width
        self.class_towers = nn.ModuleList(conv_block(width, width) for _ in pyramid.strides[:_MOST_LEVELS])
        self.side_towers = nn.ModuleList(conv_block(width, width) for _ in pyramid.strides[:_MOST_LEVELS])
        self.classes, self.sides = nn.Conv2d(width, num_classes, 1), nn.Conv2d(width, 4 * _BINS, 1)
        assert self.classes.bias is not None
        nn.init.constant_(self.classes.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.sides.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        logits, sides, centres, strides, levels = [], [], [], [], []
        towers = zip(self.class_towers, self.side_towers, self.pyramid(maps, size), self.pyramid.strides, strict=False)
        for class_tower, side_tower, features, stride in towers:
            logits.append(self.classes(class_tower(features)).permute(0, 2, 3, 1).flatten(1, 2))
            sides.append(self.sides(side_tower(features)).permute(0, 2, 3, 1).flatten(1, 2))
            levels.append(Level(stride, *features.shape[2:]))
            ys, xs = (torch.arange(0.5, count, device=features.device) * stride for count in features.shape[2:])
            centres.append(torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1))
            strides.append(torch.full_like(centres[-1][:, :1], stride))
        return Cells(torch.cat(logits, 1).float(), torch.cat(sides, 1), torch.cat(centres), torch.cat(strides), levels)


class Detector(Network):
    """`forward` gives `Cells`. Decoded, there are `max_boxes` rows an image, best first; unused ones score 0."""

    output_names = ("boxes", "scores", "labels", "keep")
    own_output_dimensions = None

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return DenseHead(Pyramid(channels, strides, architecture), self.num_classes)

    def decode(self, raw: Cells) -> tuple[Tensor, ...]:
        logits = raw.logits.flatten(1)
        logits, index = logits.topk(min(_CANDIDATES_PER_BOX * self.decoding.max_boxes, logits.shape[1]))
        scores, labels = logits.sigmoid(), index % self.num_classes
        boxes = raw.boxes_at(index // self.num_classes)
        boxes = torch.stack([boxes[..., i].clamp(0, self.size[1 - i % 2]) for i in range(4)], 2)
        # Moved apart by class, boxes of different classes cannot suppress each other.
        kept = _suppress(boxes + labels[..., None] * (max(self.size) + 1.0), scores, self.decoding.nms_iou)
        best, index = (scores * kept).topk(min(self.decoding.max_boxes, scores.shape[1]))
        chosen, chosen_labels = boxes.gather(1, index[..., None].expand(-1, -1, 4)), labels.gather(1, index)
        if self.decoding.vote_iou is not None:
            chosen = _voted(chosen, chosen_labels, (boxes, scores, labels), self.decoding.vote_iou)
        scores, labels = best, chosen_labels
        thresholds = scores.new_tensor(self.decoding.thresholds or [MIN_SCORE] * self.num_classes).clamp(min=MIN_SCORE)
        return chosen, scores, labels, scores >= thresholds[labels]


def _voted(chosen: Tensor, labels: Tensor, candidates: Sequence[Tensor], least_iou: float) -> Tensor:
    """Move each box to the weighted mean of the candidates that agree with it (Gidaris and Komodakis, 2015).

    That is worth nearly 0.01 of mAP. Only the best third of either take part, which is a ninth of the work.
    """
    count = -(-chosen.shape[1] // 3)
    own, (others, scores, other_labels) = chosen[:, :count], (one[:, : -(-one.shape[1] // 3)] for one in candidates)
    (x0, y0, x1, y1), (left, top, right, bottom) = own[:, :, None].unbind(3), others[:, None].unbind(3)
    shared = (x1.minimum(right) - x0.maximum(left)).clamp(min=0) * (y1.minimum(bottom) - y0.maximum(top)).clamp(min=0)
    iou = shared / ((x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared).clamp(min=1e-6)
    # They fade in from 0, so that rounding cannot make a box jump.
    weights = (iou - least_iou).clamp(min=0) * scores[:, None] * (labels[:, :count, None] == other_labels[:, None])
    means = (weights @ others + 1e-5 * own) / (weights.sum(2, keepdim=True) + 1e-5)
    return torch.cat([means, chosen[:, count:]], 1)


def _suppress(boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
    """Greedy non-maximum suppression. (B, K) is 1 for the boxes that stay; scores must fall along K."""
    if torch.onnx.is_in_onnx_export():
        limits = torch.tensor([scores.shape[1]]), torch.tensor([iou]), torch.tensor([MIN_SCORE])
        # Stands in for the number of boxes kept, which only the running graph knows.
        count = (scores > MIN_SCORE).nonzero().shape[0]
        chosen = torch.onnx.ops.symbolic(
            "NonMaxSuppression", (boxes, scores[:, None], *limits), dtype=torch.int64, shape=(count, 3)
        )
        return torch.zeros_like(scores).index_put((chosen[:, 0], chosen[:, 2]), scores.new_ones(()))
    from torchvision.ops import nms

    kept = torch.zeros_like(scores)
    for image, count in enumerate((scores > MIN_SCORE).sum(1).tolist()):
        kept[image, nms(boxes[image, :count], scores[image, :count], iou)] = 1
    return kept
