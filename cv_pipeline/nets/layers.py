"""Building blocks."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """(B, C, h, w) maps at this (rows, columns)."""
    return maps if maps.shape[2:] == shape else F.interpolate(maps, shape, mode="bilinear")
