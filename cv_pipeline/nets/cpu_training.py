"""A stand-in for a convolutional backbone that a CPU trains faster."""

import copy
from itertools import chain

import torch
from torch import Tensor, nn

from cv_pipeline.nets.fuse_bn import agrees, fuse_batchnorm


class _InFloat32(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return self.layer(maps.float()).to(maps.dtype)  # type: ignore[no-any-return]


def _is_frozen(layer: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in layer.parameters())


def _learns_slowly_in_bfloat16(layer: nn.Module) -> bool:
    """Of grouped convolutions, oneDNN has a quick backward pass only for a 3×3 depthwise one of stride 1."""
    if not isinstance(layer, nn.Conv2d) or layer.groups == 1 or _is_frozen(layer):
        return False
    shape = (*layer.kernel_size, *layer.stride, *layer.dilation)
    return layer.groups != layer.out_channels or shape != (3, 3, 1, 1, 1, 1)


def _sharing_weights(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module, {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())})


def stand_in(backbone: nn.Module, size: tuple[int, int]) -> nn.Module:
    """For inputs of (height, width). It shares the weights that train, and has the frozen BatchNorms fused."""
    plain, fused = (_sharing_weights(backbone).eval() for _ in range(2))
    with torch.no_grad():
        fuse_batchnorm(fused, _is_frozen)
        probe = torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(0))
        chosen = fused if agrees(plain(probe), fused(probe)) else plain
    modes = {name: layer.training for name, layer in backbone.named_modules()}
    for name, layer in list(chosen.named_modules()):
        layer.training = modes.get(name, False)
        if _learns_slowly_in_bfloat16(layer):
            chosen.set_submodule(name, _InFloat32(layer))
    return chosen
