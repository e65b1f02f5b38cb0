"""FCOS with a small mask head after Mask R-CNN (He et al., 2017), which looks at each box in a detailed map."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.architectures.fcos import DenseHead
from cv_pipeline.nets.detector import Cells, Detector
from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.object_heads import DetailMap
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.instances import MIN_SCORE
from cv_pipeline.targets.object_masks import GRID, grown

_SIDE = GRID // 2
_MOST_AT_ONCE = 128


def cell_centres(boxes: Tensor, side: int) -> Tensor:
    """(N, side, side, 2) the x and y of a grid over each of (N, 4) boxes."""
    shares = (torch.arange(side, device=boxes.device) + 0.5) / side
    xs, ys = (boxes[:, axis, None] + shares * (boxes[:, axis + 2, None] - boxes[:, axis, None]) for axis in (0, 1))
    return torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), 3)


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
    """(1, C, B × rows, columns) the batch as one tall map, so that boxes from any of its images take one call."""
    rows: int
    stride: int
    network: MaskNetwork

    def logits(self, images: Tensor, boxes: Tensor) -> Tensor:
        """(N, GRID, GRID) over (N, 4) boxes, once `grown`, in the `images` of these numbers."""
        (_, channels, all_rows, columns), rows = self.detail.shape, self.rows
        x, y = (cell_centres(grown(boxes), _SIDE) / self.stride).unbind(3)
        y = y.clamp(0.5, rows - 0.5) + rows * images[:, None, None]
        grid = torch.stack([x.clamp(0.5, columns - 0.5) / columns, y / all_rows], 3) * 2 - 1
        crops = F.grid_sample(self.detail, grid.view(1, -1, _SIDE, 2), align_corners=False)
        logits: Tensor = self.network(crops.view(channels, -1, _SIDE, _SIDE).transpose(0, 1))
        return logits


class MaskHead(DenseHead):
    regression_layers = (*DenseHead.regression_layers, "masks.last")

    def __init__(self, channels: list[int], strides: list[float], architecture: Architecture, num_classes: int) -> None:
        super().__init__(FPN(channels, strides, architecture), num_classes)
        self.detail = DetailMap(channels, strides, self.pyramid, architecture.width // 2)
        self.masks = MaskNetwork(architecture.width // 2)

    def no_weight_decay(self) -> set[str]:
        return {"masks.places"}

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        levels = self.pyramid(maps, size)
        detail = self.detail(maps, levels[0], size).float()
        tall = detail.permute(0, 2, 3, 1).flatten(0, 1)[None].permute(0, 3, 1, 2)
        features = MaskFeatures(tall, detail.shape[2], self.detail.stride, self.masks)
        return self.on_levels(levels)._replace(further=features)


class MaskFCOS(Detector):
    task = "instance_segmentation"
    field_names = ("segmentation",)

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return MaskHead(channels, strides, architecture, self.num_classes)

    def decode(self, raw: Cells, decoding: Decoding) -> tuple[Tensor, ...]:
        boxes, scores, *others = super().decode(raw, decoding)
        # Only the rows that hold an object are worth the time. The first is added, as a network cannot run on none.
        rows = F.pad((scores.flatten() >= MIN_SCORE).nonzero()[:, 0], (1, 0))
        parts = [rows] if torch.onnx.is_in_onnx_export() else rows.split(_MOST_AT_ONCE)
        logits = torch.cat([raw.further.logits(part // scores.shape[1], boxes.flatten(0, 1)[part]) for part in parts])
        masks = scores.new_zeros(scores.numel(), GRID, GRID).index_put((rows,), logits.sigmoid())
        return boxes, scores, *others, masks.view(*scores.shape, GRID, GRID)
