"""Each image's nearest neighbours by its sketch, also when it is mirrored, turned or cropped, in about linear time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Integers
from cv_pipeline.images import SKETCH_SIDE

Vectors = NDArray[np.float32]

_FINE, _COARSE = 12, 8
_CROP = 0.82
_CROP_STARTS = (0.0, (1 - _CROP) / 2, 1 - _CROP)
_PLAIN_NEIGHBOURS = 4
_IMAGES_A_LIST, _LISTS_AN_IMAGE = 250, 3
_MOST_PRODUCTS = 2**21


class Pairs(NamedTuple):
    """The most alike come first."""

    images: Integers
    """(pairs, 2)"""
    turns: Integers
    """As in `turned`, for the first of the two."""
    similarities: Vectors


def turned(pictures: NDArray[np.generic], turn: int) -> NDArray[np.generic]:
    """(..., height, width). The bits of `turn` mirror left and right, mirror top and bottom, and transpose."""
    pictures = pictures[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return pictures.swapaxes(-1, -2) if turn & 4 else pictures


def _resampling(length: int, count: int, start: float = 0, share: float = 1, radius: float = 1) -> Vectors:
    """(count, length) rows that each average round one point, with weights that fall off linearly."""
    step = share * length / count
    centres = start * length + step * np.arange(0.5, count)
    weights = np.maximum(0, 1 - np.abs(np.arange(0.5, length) - centres[:, None]) / (radius * step))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _on_both_axes(rows: Vectors, columns: Vectors, pictures: Vectors) -> Vectors:
    return np.asarray(pictures @ np.kron(rows, columns).T)


def patterns(sketches: Vectors, top: float = 0, left: float = 0, share: float = 1) -> Vectors:
    """(N, side²) unit vectors of a part's local contrast, which exposure and shading leave as it is."""
    rows, columns = (_resampling(SKETCH_SIDE, _FINE, start, share) for start in (top, left))
    levels = _on_both_axes(rows, columns, np.log(sketches + 8).reshape(len(sketches), -1))
    blur, shrink = _resampling(_FINE, _FINE, radius=3.5), _resampling(_FINE, _COARSE)
    detail = levels - _on_both_axes(blur, blur, levels)
    contrast = _on_both_axes(shrink, shrink, detail / np.sqrt(_on_both_axes(blur, blur, detail**2) + 1e-5))
    return np.asarray(contrast / (np.linalg.norm(contrast, axis=1, keepdims=True) + 1e-3))


def _views(sketches: Vectors, whole: Vectors) -> Iterator[tuple[int, Vectors]]:
    """With their turns. The plain one comes first."""

    def each_turn(vectors: Vectors, count: int) -> Iterator[tuple[int, Vectors]]:
        squares = vectors.reshape(-1, _COARSE, _COARSE)
        return ((turn, np.asarray(turned(squares, turn), np.float32).reshape(vectors.shape)) for turn in range(count))

    yield from each_turn(whole, 8)
    for row, column in ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2)):
        yield from each_turn(patterns(sketches, _CROP_STARTS[row], _CROP_STARTS[column], _CROP), 2)


def _best(queries: Vectors, keys: Vectors, count: int, own: Integers | None = None) -> tuple[Integers, Vectors]:
    """(queries, count) the nearest keys and their similarities. `own` is the key that each must pass over, or -1."""
    nearest, similarities = np.zeros((len(queries), count), np.int64), np.zeros((len(queries), count), np.float32)
    for start in range(0, len(queries), step := max(1, _MOST_PRODUCTS // len(keys))):
        part = slice(start, start + step)
        products = queries[part] @ keys.T
        rows = np.arange(len(products))
        if own is not None:
            products[rows[own[part] >= 0], own[part][own[part] >= 0]] = -1
        for rank in range(count):
            nearest[part, rank] = best = products.argmax(1)
            similarities[part, rank], products[rows, best] = products[rows, best], -1
    return nearest, similarities


def _by_list(lists: Integers, count: int) -> list[Integers]:
    """For each list, the rows of (N, K) `lists` that name it."""
    order = np.argsort(lists.ravel(), kind="stable")
    return np.split(order // lists.shape[1], lists.ravel()[order].searchsorted(np.arange(1, count)))


def look_alikes(sketches: Vectors, wanted: Integers) -> Pairs:
    """For the `wanted` images, among all.

    An inverted file index: each image is listed under its nearest few of some images, and a view reads one list.
    """
    whole = patterns(sketches)
    centres = whole[:: _IMAGES_A_LIST if len(whole) > 8 * _IMAGES_A_LIST else len(whole)]
    members = _by_list(_best(whole, centres, min(_LISTS_AN_IMAGE, len(centres)))[0], len(centres))
    found = []
    for number, (turn, view) in enumerate(_views(sketches[wanted], whole[wanted])):
        for listed, places in zip(members, _by_list(_best(view, centres, 1)[0], len(centres)), strict=True):
            if len(listed) and len(asking := wanted[places]):
                own = listed.searchsorted(asking).clip(max=len(listed) - 1)
                count, own = 1 if number else _PLAIN_NEIGHBOURS, np.where(listed[own] == asking, own, -1)
                nearest, similarities = _best(view[places], whole[listed], count, own)
                columns = (asking.repeat(count), listed[nearest.ravel()], np.full(nearest.size, turn))
                found.append((np.column_stack(columns), similarities.ravel()))
    rows, similarities = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-similarities, kind="stable")[: np.count_nonzero(similarities > 0)]
    keys = rows[order, :2].min(1) * len(whole) + rows[order, :2].max(1)
    order = order[np.sort(np.unique(keys, return_index=True)[1])]
    return Pairs(rows[order, :2], rows[order, 2], similarities[order])
