"""Nearest neighbours and k-means of many vectors, in bounded memory."""

import torch
from torch import Tensor
from torch.nn import functional as F

_ROWS_A_STEP = 1024
_ROUNDS = 2
_FAR_SHARE = 0.25


def _closeness(vectors: Tensor, others: Tensor) -> Tensor:
    """(..., N) the higher, the nearer."""
    return F.linear(vectors, others, others.square().sum(1) / -2)


def distances(vectors: Tensor, others: Tensor) -> Tensor:
    """From each of (..., C) vectors to the nearest of (N, C) others."""
    return (vectors.square().sum(-1) - 2 * _closeness(vectors, others).amax(-1)).clamp(min=1e-12).sqrt()


def distances_in_steps(vectors: Tensor, others: Tensor) -> Tensor:
    others = others.contiguous()
    return torch.cat([distances(part, others) for part in vectors.split(_ROWS_A_STEP)])


def k_means(vectors: Tensor, count: int) -> Tensor:
    """(count, C) centres of (N, C) vectors that are in random order. With too few, some repeat.

    A part of them start where the others leave most unexplained, so that what is rare has centres too.
    """
    if len(vectors) <= count:
        return vectors[torch.arange(count) % len(vectors)]
    centres = vectors[: count - int(_FAR_SHARE * count)]
    far = distances_in_steps(vectors, centres).topk(min(len(vectors), 8 * (count - len(centres)))).indices
    centres = torch.cat([centres, vectors[far.sort().values[: count - len(centres)]]])
    for _ in range(_ROUNDS):
        rows = torch.cat([_closeness(part, centres).argmax(1) for part in vectors.split(_ROWS_A_STEP)])
        sizes = torch.bincount(rows, minlength=count)[:, None]
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add(0, rows, vectors) / sizes, centres)
    return centres
