"""What all dense detectors share: predictions for each cell, and the way from those through NMS to boxes."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cv_pipeline.nets.box_refiner import BoxRefiner, CloseUps
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.ops.torch_boxes import box_voting, nms, soft_nms
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.instances import MIN_SCORE, OUTPUT_NAMES

BINS = 16
_CANDIDATES_PER_BOX = 4
_BEHIND = 1.5
"""Distances count from this many strides behind a cell's centre, so that it can find a box that it is not inside."""


def rows_at(values: Tensor, index: Tensor) -> Tensor:
    """(B, ..., C) from (B, N, C), for (B, ...) numbers along N."""
    flat = index.flatten(1)[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, flat).view(*index.shape, values.shape[2])


class Level(NamedTuple):
    stride: int
    rows: int
    columns: int


class Cells(NamedTuple):
    """Predictions of all cells, level after level and row after row."""

    logits: Tensor
    """(B, cells, classes)"""
    sides: Tensor
    """(B, cells, 4 × bins) logits of the distance to the left, top, right and bottom side, for distribution focal loss.

    Bins are evenly spaced in log distance, so that any level reaches across the whole input and is as exact,
    in proportion, for small boxes as for large ones.
    """
    centres: Tensor
    """(cells, 2)"""
    strides: Tensor
    """(cells, 1)"""
    levels: list[Level]
    further: Any = None
    """What a head for masks, keypoints or angles adds."""
    long_side: int = 0
    """Of the whole input, so that the bins mean the same where the cells cover only a window of it."""
    finest: Tensor | None = None
    """The FPN's finest level."""
    close_ups: CloseUps | None = None
    """Where the detector has a refiner."""

    @property
    def bin_width(self) -> float:
        stride, rows, columns = self.levels[0]
        return math.log(0.75 * max(rows, columns, self.long_side // stride) + _BEHIND) / (BINS - 1)

    def sides_at(self, cells: Tensor) -> Tensor:
        """(B, ..., 4, bins) for (B, ...) cell numbers."""
        return rows_at(self.sides, cells).float().view(*cells.shape, 4, BINS)

    def boxes_at(self, cells: Tensor) -> Tensor:
        """(B, ..., 4) as x0, y0, x1, y1 in input pixels."""
        bins = (self.sides_at(cells).softmax(-1) * torch.arange(BINS, device=cells.device)).sum(-1)
        distances = ((bins * self.bin_width).exp() - _BEHIND) * self.strides[cells]
        centres = self.centres[cells]
        return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)

    def bins_for(self, cells: Tensor, boxes: Tensor) -> Tensor:
        """The reverse: (B, ..., 4, bins) shares of the two bins round each side of `boxes`."""
        centres = self.centres[cells]
        distances = torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1) / self.strides[cells]
        bins = ((distances + _BEHIND).clamp(min=1).log() / self.bin_width).clamp(max=BINS - 1)
        return (1 - (bins[..., None] - torch.arange(BINS, device=cells.device)).abs()).clamp(min=0)


class Detector(Network):
    """`forward` gives `Cells`, or anything else that has their `logits` and `boxes_at`.

    Decoded, there are `max_boxes` rows an image, best first; unused ones score 0.
    """

    task = "detection"
    output_names = OUTPUT_NAMES

    def __init__(self, architecture: Architecture, *arguments: Any, **options: Any) -> None:
        super().__init__(architecture, *arguments, **options)
        self.refiner = BoxRefiner(architecture.width) if architecture.refine else None

    def with_maps(self, images: Tensor, cached: Tensor | None = None) -> tuple[Any, Any]:
        raw, maps = super().with_maps(images, cached)
        if self.refiner is not None:
            raw = raw._replace(close_ups=self.refiner.on(images, raw.finest.float(), raw.levels[0].stride))
        return raw, maps

    def finish(self, features: Any, size: tuple[int, int]) -> Any:
        raw = super().finish(features, size)
        return raw._replace(long_side=max(self.padded_size)) if isinstance(raw, Cells) else raw

    def fields_at(self, raw: Any, cells: Tensor) -> tuple[Tensor, ...]:
        """A (B, K, ...) tensor for each of `field_names`, from (B, K) cell numbers. Points are in input pixels."""
        return ()

    def candidates(self, raw: Cells, decoding: Decoding) -> tuple[Tensor, Tensor, Tensor]:
        """The (B, K) scores, labels and cells that go into NMS, best first."""
        logits = raw.logits.flatten(1)
        logits, index = logits.topk(min(_CANDIDATES_PER_BOX * decoding.max_boxes, logits.shape[1]))
        labels = index % self.num_classes
        # `//` would be exported with logic on booleans, which OpenCV's DNN module cannot run.
        return logits.sigmoid(), labels, ((index - labels) / self.num_classes).round().long()

    def in_input(self, boxes: Tensor) -> Tensor:
        return torch.stack([boxes[..., i].clamp(0, self.size[1 - i % 2]) for i in range(4)], 2)

    def reaches_threshold(self, scores: Tensor, labels: Tensor, decoding: Decoding) -> Tensor:
        thresholds = scores.new_tensor(decoding.thresholds or [MIN_SCORE] * self.num_classes).clamp(min=MIN_SCORE)
        return scores >= thresholds[labels]

    def decode(self, raw: Cells, decoding: Decoding) -> tuple[Tensor, ...]:
        scores, labels, cells = self.candidates(raw, decoding)
        boxes = self.in_input(raw.boxes_at(cells))
        # Moved apart by class, boxes of different classes cannot suppress each other.
        kept = nms(boxes + labels[..., None] * (max(self.size) + 1.0), scores, decoding.nms_iou, MIN_SCORE)
        best, index = (scores * kept).topk(min(decoding.max_boxes, scores.shape[1]))
        chosen, chosen_labels = rows_at(boxes, index), labels.gather(1, index)
        if decoding.vote_iou is not None:
            chosen = box_voting(chosen, chosen_labels, (boxes, scores, labels), decoding.vote_iou)
        if self.refiner is not None:
            assert raw.close_ups is not None
            chosen, best = raw.close_ups.refined(chosen, best)
            chosen = self.in_input(chosen)
            # Two boxes on one object may have been moved onto each other.
            best, order = soft_nms(chosen, chosen_labels, best, decoding.nms_iou / 2).topk(best.shape[1])
            chosen, index = rows_at(chosen, order), index.gather(1, order)
            chosen_labels = labels.gather(1, index)
        keep = self.reaches_threshold(best, chosen_labels, decoding)
        return chosen, best, chosen_labels, keep, *self.fields_at(raw, cells.gather(1, index))
