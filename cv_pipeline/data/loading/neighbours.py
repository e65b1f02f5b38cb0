"""Finding the training image that each held-out image looks most like. Leaks that hashing misses show up this way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.records import Sample

_SIDE, _MOST_SIDE = 12, 640
_INNER_SHARE = 0.85
_MOST_PAIRS = 2_000_000_000
"""Past this many comparisons, fewer views are tried, and then only evenly spread held-out images."""

Patterns = NDArray[np.float32]
"""(2, N, side, side) unit vectors of the fine pattern in each picture, and in its inner part."""


class Neighbour(NamedTuple):
    held_out: Sample
    train: Sample
    similarity: float
    """1 for the same picture."""


def _averaging(centres: NDArray[np.float64], length: int, radius: float) -> NDArray[np.float32]:
    """(centres, length) rows that each average round one centre, with weights that fall off linearly."""
    weights = np.maximum(0, 1 - np.abs(np.arange(0.5, length) - centres[:, None]) / max(1, radius))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _shrinking(length: int, share: float) -> NDArray[np.float32]:
    step = share * length / _SIDE
    return _averaging(length * (1 - share) / 2 + step * np.arange(0.5, _SIDE), length, step)


def _patterns(pack: Pack, rows: NDArray[np.int64]) -> Patterns:
    """Brightness and broad shading are removed, or all plain pictures would look alike."""
    images, extents = pack.images(), pack.extents[rows]
    thumbnails = np.empty((2, len(rows), _SIDE, _SIDE), np.float32)
    for width, height in np.unique(extents, axis=0).tolist():
        places, step = np.flatnonzero((extents == (width, height)).all(1)), -(-max(width, height) // _MOST_SIDE)
        for part in np.array_split(places, -(-len(places) * width * height // step**2 // 2**20)):
            green = np.stack([pack.picture(images, row)[::step, ::step, 1] for row in rows[part]], dtype=np.float32)
            for view, share in enumerate((1, _INNER_SHARE)):
                thumbnails[view, part] = _shrinking(green.shape[1], share) @ green @ _shrinking(green.shape[2], share).T
    blur = _averaging(np.arange(0.5, _SIDE), _SIDE, 3.6)
    detail = thumbnails - blur @ thumbnails @ blur.T
    return np.asarray(detail / np.sqrt(np.square(detail).sum((2, 3), keepdims=True) + _SIDE**2 / 16))


def _views(ours: Patterns, theirs: Patterns) -> Iterator[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Pairs of patterns to compare, the likeliest kinds of copy first: same, mirrored, cropped, turned."""
    yield ours[0], theirs[0]
    yield ours[0, :, :, ::-1], theirs[0]
    yield ours[1], theirs[0]
    yield ours[0], theirs[1]
    yield ours[0, :, ::-1], theirs[0]
    for quarters in (1, 2, 3):
        yield np.rot90(ours[0], quarters, (1, 2)), theirs[0]


def closest_pairs(held_out: Sequence[Pack], train: Pack, count: int) -> list[Neighbour]:
    """The `count` most similar pairs, the most similar first."""
    step = -(-sum(map(len, held_out)) * len(train) // _MOST_PAIRS)
    samples = [sample for pack in held_out for sample in pack.samples[::step]]
    patterns = np.concatenate([_patterns(pack, np.arange(0, len(pack), step)) for pack in held_out], 1)
    best, nearest = np.full(len(samples), -1.0), np.zeros(len(samples), np.int64)
    affordable, size = range(max(1, _MOST_PAIRS // (len(samples) * len(train)))), max(64, 2**20 // len(train))
    for _, views in zip(affordable, _views(patterns, _patterns(train, np.arange(len(train)))), strict=False):
        ours, theirs = (view.reshape(len(view), -1) for view in views)
        for part in (slice(start, start + size) for start in range(0, len(ours), size)):
            similarities = ours[part] @ theirs.T
            index = similarities.argmax(1)
            similarity = similarities[np.arange(len(index)), index]
            nearest[part] = np.where(similarity > best[part], index, nearest[part])
            best[part] = np.maximum(best[part], similarity)
    top = np.argsort(-best, kind="stable")[:count].tolist()
    return [Neighbour(samples[i], train.samples[nearest[i]], float(best[i])) for i in top]
