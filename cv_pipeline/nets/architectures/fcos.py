"""An anchor-free detector after FCOS (Tian et al., 2019), with box sides as distributions (Li et al., 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cv_pipeline.nets.detector import BINS, Cells, Detector, Level
from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.spec import Architecture

_PRIOR = 0.01
MOST_LEVELS = 3


class DenseHead(nn.Module):
    """Each level has its own two towers, for BatchNorm's sake. The last layers are shared."""

    class_layers = ("classes",)
    regression_layers: tuple[str, ...] = ("sides",)

    def __init__(self, pyramid: FPN, num_classes: int) -> None:
        super().__init__()
        self.pyramid, width = pyramid, pyramid.width
        self.class_towers = nn.ModuleList(conv_block(width, width) for _ in pyramid.strides[:MOST_LEVELS])
        self.side_towers = nn.ModuleList(conv_block(width, width) for _ in pyramid.strides[:MOST_LEVELS])
        self.classes, self.sides = nn.Conv2d(width, num_classes, 1), nn.Conv2d(width, 4 * BINS, 1)
        assert self.classes.bias is not None
        nn.init.constant_(self.classes.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.sides.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        return self.on_levels(self.pyramid(maps, size)[:MOST_LEVELS])

    def on_levels(self, maps: Sequence[Tensor]) -> Cells:
        """From the FPN's maps, fine to coarse."""
        logits, sides, centres, strides, levels = [], [], [], [], []
        towers = zip(self.class_towers, self.side_towers, maps, self.pyramid.strides, strict=False)
        for class_tower, side_tower, features, stride in towers:
            logits.append(self.classes(class_tower(features)).permute(0, 2, 3, 1).flatten(1, 2))
            sides.append(self.sides(side_tower(features)).permute(0, 2, 3, 1).flatten(1, 2))
            levels.append(Level(stride, *features.shape[2:]))
            ys, xs = (torch.arange(0.5, count, device=features.device) * stride for count in features.shape[2:])
            centres.append(torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1))
            strides.append(torch.full_like(centres[-1][:, :1], stride))
        places = torch.cat(centres), torch.cat(strides), levels
        return Cells(torch.cat(logits, 1).float(), torch.cat(sides, 1), *places, finest=maps[0])


class FCOS(Detector):
    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return DenseHead(FPN(channels, strides, architecture), self.num_classes)
