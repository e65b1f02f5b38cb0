"""The loss for matching a teacher's feature maps, after FitNets (Romero et al., 2015)."""

import torch
from torch import Tensor
from torch.nn import functional as F

_RIDGE = 0.05
_LEAST_LENGTH = 0.5
"""Of a teacher's vector. Shorter ones lie beyond the picture's edge."""


def hint_loss(maps: Tensor, hints: Tensor) -> Tensor:
    """The share of the (B, rows, columns, C) `hints` that no linear map of the student's (B, C, h, w) `maps` explains.

    That map is fitted to each batch by ridge regression, so there is no adapter to train, to save or to wait for.
    """
    with torch.autocast(maps.device.type, enabled=False):
        wanted = F.interpolate(hints.permute(0, 3, 1, 2), maps.shape[2:], mode="bilinear")
        ours, wanted = (one.float().permute(0, 2, 3, 1).flatten(0, 2) for one in (maps, wanted))
        counted = (wanted.norm(dim=1, keepdim=True) > _LEAST_LENGTH).float()
        cells = counted.sum().clamp(min=1)
        ours, wanted = ((one - (one * counted).sum(0) / cells) * counted for one in (ours, wanted))
        ours = ours * (ours.square().sum(0) + 1e-6).rsqrt()
        with torch.no_grad():
            gram = ours.T @ ours + _RIDGE * torch.eye(ours.shape[1], device=ours.device)
            adapter = torch.linalg.solve_ex(gram, ours.T @ wanted).result
        loss: Tensor = (ours @ adapter - wanted).square().sum() / wanted.square().sum().clamp(min=1e-6)
    return loss
