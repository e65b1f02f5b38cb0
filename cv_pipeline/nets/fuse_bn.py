"""Fusing BatchNorm into the convolutions before it, which takes a quarter off a CPU's time to predict."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cv_pipeline.nets.network import Network


def _fuse(module: nn.Module) -> None:
    for (name, layer), (next_name, norm) in pairwise(list(module.named_children())):
        if not (isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
            continue
        if norm.track_running_stats and layer.out_channels == norm.num_features:
            setattr(module, name, fuse_conv_bn_eval(layer, norm))
            # timm's BatchNorm holds the activation too.
            setattr(module, next_name, getattr(norm, "act", nn.Identity()))
    for child in module.children():
        _fuse(child)


@torch.no_grad()
def with_fused_batchnorm(network: Network) -> Network:
    """A float32 copy on the CPU, for prediction only.

    Layers that stand side by side need not run one after the other, so the copy is fused only if it still agrees.
    """
    plain = copy.deepcopy(network).to("cpu", torch.float32).eval()
    _fuse(candidate := copy.deepcopy(plain))
    candidate.to(memory_format=torch.channels_last)
    probe = 255 * torch.rand(1, 3, *network.size, generator=torch.Generator().manual_seed(0))
    outputs = [one.encode(probe) for one in (plain, candidate)]
    pairs = zip(*([one] if isinstance(one, torch.Tensor) else one for one in outputs), strict=True)
    return candidate if all((ours - theirs).abs().max() <= 1e-4 * ours.abs().max() for ours, theirs in pairs) else plain
