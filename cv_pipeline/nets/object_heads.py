"""What the heads for masks, keypoints and angles share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.layers import conv_block, resized


class CellOutputs(nn.Module):
    """Further numbers for each of a detector's cells. Each level has its own tower, for BatchNorm's sake."""

    def __init__(self, width: int, levels: int, outputs: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(conv_block(width, width) for _ in range(levels))
        self.last = nn.Conv2d(width, outputs, 1)
        nn.init.normal_(self.last.weight, std=0.01)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """(B, cells, outputs)"""
        maps = (self.last(tower(level)) for tower, level in zip(self.towers, levels, strict=False))
        return torch.cat([one.permute(0, 2, 3, 1).flatten(1, 2) for one in maps], 1)


class DetailMap(nn.Module):
    """A narrow map at half the stride of the FPN's finest level, with the encoder's view of edges at that stride."""

    def __init__(self, channels: Sequence[int], strides: Sequence[float], fpn: FPN, width: int) -> None:
        super().__init__()
        self.stride = max(1, fpn.strides[0] // 2)
        self.source = min(range(len(strides)), key=lambda source: abs(math.log(strides[source] / self.stride)))
        self.lateral, self.top = conv_block(channels[self.source], width, 1), conv_block(fpn.width, width, 1)

    def forward(self, maps: Sequence[Tensor], finest: Tensor, size: Sequence[int]) -> Tensor:
        shape = (size[0] // self.stride, size[1] // self.stride)
        return resized(self.lateral(maps[self.source]), shape) + resized(self.top(finest), shape)
