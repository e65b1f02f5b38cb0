"""Fusing BatchNorm into the convolutions before it, which takes a quarter off a CPU's time."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

if TYPE_CHECKING:
    from cv_pipeline.nets.network import Network


def fuse_batchnorm(module: nn.Module, is_constant: Callable[[nn.Module], bool] = lambda _: True) -> None:
    """In place, for the pairs whose layers are both constant.

    Layers that stand side by side need not run one after the other, so see that the module still `agrees`.
    """
    for (name, layer), (next_name, norm) in pairwise(list(module.named_children())):
        if not (isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
            continue
        if (
            norm.track_running_stats
            and layer.out_channels == norm.num_features
            and all(map(is_constant, (layer, norm)))
        ):
            setattr(module, name, fuse_conv_bn_eval(layer, norm))
            # timm's BatchNorm holds the activation too.
            setattr(module, next_name, getattr(norm, "act", nn.Identity()))
    for child in module.children():
        fuse_batchnorm(child, is_constant)


def agrees(first: Any, second: Any) -> bool:
    """Two encoders' outputs, which are each a tensor or a list of them."""
    pairs = zip(*([one] if isinstance(one, torch.Tensor) else one for one in (first, second)), strict=True)
    return all((ours - theirs).abs().max() <= 1e-4 * ours.abs().max() for ours, theirs in pairs)


@torch.no_grad()
def with_fused_batchnorm(network: "Network") -> "Network":
    """A float32 copy on the CPU, for prediction only."""
    # A process group cannot be copied, and prediction needs none.
    groups = {id(one.process_group): None for one in network.modules() if isinstance(one, nn.SyncBatchNorm)}
    plain = copy.deepcopy(network, groups).to("cpu", torch.float32).eval()
    fuse_batchnorm(candidate := copy.deepcopy(plain))
    candidate.to(memory_format=torch.channels_last)
    probe = 255 * torch.rand(1, 3, *network.size, generator=torch.Generator().manual_seed(0))
    return candidate if agrees(plain.encode(probe), candidate.encode(probe)) else plain
