"""Feature maps, and class activation maps of the Grad-CAM family."""

import torch
from torch import Tensor

from cv_pipeline.nets.network import Network


@torch.no_grad()
def most_varied_channels(network: Network, image: Tensor, count: int) -> list[Tensor]:
    """For each of the encoder's stages, the (count, h, w) channels that vary most over a (3, height, width) image."""
    maps = network.encode(image[None])
    if isinstance(maps, Tensor) or network.flat:
        return []
    return [one[0, one[0].flatten(1).std(1, correction=0).topk(min(count, one.shape[1])).indices] for one in maps]


@torch.enable_grad()
def class_activation_maps(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's strongest output, and (B, h, w) how much each place raised it, from 0 to 1.

    That is HiResCAM (Draelos and Carin, 2020): the last feature map times its gradient, which Grad-CAM would average
    first. A network without maps gives the same for its pixels, measured from their mean.
    """
    images = images.clone().requires_grad_()
    maps = network.encode(images)
    logits, strongest = network.finish(maps, network.padded_size).max(1)
    if isinstance(maps, Tensor) or network.flat:
        shares = (torch.autograd.grad(logits.sum(), images)[0] * (images - network.mean)).sum(1)
    else:
        shares = (torch.autograd.grad(logits.sum(), maps[-1])[0] * maps[-1]).sum(1)
        # The head's BatchNorm adds the same to every place, so only the differences between them mean something.
        shares = shares - shares.mean((1, 2), keepdim=True)
    shares = shares.detach().clamp(min=0)
    return strongest, shares / shares.amax((1, 2), keepdim=True).clamp(min=1e-12)
