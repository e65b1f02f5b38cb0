"""Squeeze-and-excitation for a backbone that trains on windows and predicts on whole inputs (Chu et al., 2022).

Such a block weighs its channels by their means over all that it sees. A whole input's means are not a window's, and the
boxes then come out a pixel or two too small. So the means are taken over windows again.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.layers import resized

_BLOCKS = ("SqueezeExcite", "SEModule")
"""timm's. Their layers stand in the order in which they run."""


class LocalSqueezeExcite(nn.Sequential):
    """With the weights of `block`, under the same names. `window` is the (rows, columns) of its map in training."""

    def __init__(self, block: nn.Module, window: Sequence[int]) -> None:
        super().__init__(OrderedDict(block.named_children()))
        self.window = tuple(window)

    def _gates(self, means: Tensor) -> Tensor:
        for layer in self:
            means = layer(means)
        return means

    def forward(self, input: Tensor) -> Tensor:
        sides = [min(side, own) for side, own in zip(input.shape[2:], self.window, strict=True)]
        spare = [whole - side for whole, side in zip(input.shape[2:], sides, strict=True)]
        if not any(spare):
            return input * self._gates(input.mean((2, 3), keepdim=True))
        # Evenly spread windows, each of which shares half of the next or more.
        steps = [max(1, room // max(1, math.ceil(2 * room / side))) for room, side in zip(spare, sides, strict=True)]
        return input * resized(self._gates(F.avg_pool2d(input, sides, steps)), input.shape[2:])


@torch.no_grad()
def pool_over_windows(backbone: nn.Module, window: Sequence[int]) -> None:
    """In place, for windows of this (height, width) in pixels."""
    blocks = {block: name for name, block in backbone.named_modules() if type(block).__name__ in _BLOCKS}
    shapes: dict[nn.Module, torch.Size] = {}
    for block in blocks:
        block.register_forward_pre_hook(lambda block, inputs: shapes.update({block: inputs[0].shape[2:]}))
    if blocks:
        backbone.eval()(torch.zeros(1, 3, *window))
    for block, shape in shapes.items():
        backbone.set_submodule(blocks[block], LocalSqueezeExcite(block, shape))
