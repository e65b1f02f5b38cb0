"""Finding the training image that each held-out image looks most like. Leaks that hashing misses show up this way."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.data.pack import Pack
from cv_pipeline.records import Sample

_SIDE, _MOST_SIDE = 12, 640
_INNER_SHARE = 0.85
_MOST_PAIRS = 2_000_000_000
"""Past this many comparisons, fewer views are tried, and then only evenly spread held-out images."""


class Neighbour(NamedTuple):
    held_out: Sample
    train: Sample
    similarity: float
    """1 for the same picture."""


def _patterns(pack: Pack, rows: np.ndarray, share: float) -> Tensor:
    """(N, side, side) unit vectors of the fine pattern in each picture's central `share`.

    Brightness and broad shading are removed, or all plain pictures would look alike.
    """
    images = pack.images()
    extents = pack.extents[rows]
    thumbnails = torch.empty(len(rows), 1, _SIDE, _SIDE)
    for width, height in np.unique(extents, axis=0).tolist():
        left, top = round(width * (1 - share) / 2), round(height * (1 - share) / 2)
        places = np.flatnonzero((extents == (width, height)).all(1))
        step = -(-max(width, height) // _MOST_SIDE)
        inner = np.s_[top : height - top : step, left : width - left : step, 1]
        for part in np.array_split(places, -(-len(places) * width * height // step**2 // 2**22)):
            green = torch.from_numpy(np.stack([pack.picture(images, row)[inner] for row in rows[part]]))
            thumbnails[part] = F.interpolate(green[:, None].float(), (_SIDE, _SIDE), mode="bilinear", antialias=True)
    detail = thumbnails - F.avg_pool2d(F.pad(thumbnails, (2, 2, 2, 2), mode="replicate"), 5, 1)
    return detail[:, 0] / (detail.square().sum((2, 3), keepdim=True)[:, 0] + _SIDE**2 / 16).sqrt()


def _views(held_out: Pack, rows: np.ndarray, train: Pack) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of patterns to compare, the likeliest kinds of copy first: same, mirrored, cropped, turned."""
    every = np.arange(len(train))
    ours, theirs = _patterns(held_out, rows, 1), _patterns(train, every, 1)
    yield ours, theirs
    yield ours.flip(2), theirs
    yield _patterns(held_out, rows, _INNER_SHARE), theirs
    yield ours, _patterns(train, every, _INNER_SHARE)
    yield ours.flip(1), theirs
    for quarters in (1, 2, 3):
        yield ours.rot90(quarters, (1, 2)), theirs


def closest_pairs(held_out: Pack, train: Pack, count: int) -> list[Neighbour]:
    """The `count` most similar pairs, the most similar first."""
    rows = np.arange(0, len(held_out), -(-len(held_out) * len(train) // _MOST_PAIRS))
    best, nearest = torch.full((len(rows),), -1.0), torch.zeros(len(rows), dtype=torch.int64)
    affordable = range(max(1, _MOST_PAIRS // (len(rows) * len(train))))
    for _, (ours, theirs) in zip(affordable, _views(held_out, rows, train), strict=False):
        for part in torch.arange(len(rows)).split(max(1, 2**23 // len(train))):
            similarity, index = (ours[part].flatten(1) @ theirs.flatten(1).T).max(1)
            nearest[part] = torch.where(similarity > best[part], index, nearest[part])
            best[part] = best[part].maximum(similarity)
    top = best.argsort(descending=True, stable=True)[:count].tolist()
    return [Neighbour(held_out.samples[rows[i]], train.samples[int(nearest[i])], float(best[i])) for i in top]
