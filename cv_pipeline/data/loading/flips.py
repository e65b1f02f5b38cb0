"""Deciding from the data whether flips are harmless: a mirror must not turn one class into another."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Floats
from cv_pipeline.data.dataset.probing import as_columns, representative_rows
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.images import Pixels
from cv_pipeline.ops.ridge import explained_shares
from cv_pipeline.targets import VOID, Instances, Label, Mask, Target

_IMAGES, _IMAGES_WITH_OBJECTS, _MOST_OBJECTS = 360, 120, 480
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
_FEWEST_EXAMPLES = 5
_MOST_MARGIN = 0.25
_LEAST_LOSS, _LEAST_SHARE_LOST = 0.25, 0.4
"""Of a class's R², when the probe is kept from telling a picture from its mirror image."""

_Piece = tuple[Pixels, float, Target]
"""A picture or an object, its centre's x from -1 to 1, and its label."""


def _objects(pack: Pack, row: int) -> Iterator[tuple[int, Floats]]:
    """Labels and boxes in the pack's pixels. All of a mask's pixels of one class count as one object."""
    target, (width, height) = pack.samples[row].target, pack.extents[row]
    if isinstance(target, Instances):
        boxes = target.xyxy * np.tile(np.divide((width, height), pack.samples[row].header.size), 2)
        # One of each class, so that a crowd does not take all the places.
        yield from dict(zip(target.labels.tolist(), boxes, strict=True)).items()
    elif isinstance(target, Mask):
        step = -(-max(width, height) // 256)
        mask = pack.picture(pack.masks(), row)[::step, ::step]
        for label in set(np.unique(mask).tolist()) - {VOID}:
            rows, columns = (np.flatnonzero((mask == label).any(axis)) for axis in (1, 0))
            yield label, step * np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], np.float64)


def _pieces(pack: Pack) -> Iterator[_Piece]:
    images, is_spatial = pack.images(), pack.samples[0].target.spatial
    random = np.random.default_rng(0)
    for row in representative_rows(pack.samples, _IMAGES_WITH_OBJECTS if is_spatial else _IMAGES):
        picture = pack.picture(images, row)
        if not is_spatial:
            yield _thumbnail(picture), 0.0, pack.samples[row].target
        for label, box in _objects(pack, row):
            # Uneven margins, or the rounding of a tight crop would tell left from right.
            margins = random.uniform(0, _MOST_MARGIN, 4) * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]
            left, top, right, bottom = np.maximum(0, np.rint(box + margins)).astype(int)
            if (part := picture[top:bottom, left:right]).size:
                yield _thumbnail(part), (box[0] + box[2]) / pack.extents[row, 0] - 1, Label(label)


def _thumbnail(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def _described(thumbnails: NDArray[np.float32], places: Floats) -> Floats:
    """(N, F) histograms of signed gradients (after Dalal and Triggs, 2005) and mean colours, on three grids."""
    down, across = np.gradient(thumbnails.mean(3), axis=(1, 2))
    angles = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    along = across[..., None] * np.cos(angles).astype(np.float32) + down[..., None] * np.sin(angles).astype(np.float32)
    # A high power picks out one direction, and the strong edges.
    edges = np.square(np.square(np.maximum(along, 0)))
    maps = np.concatenate([edges / (edges.mean((1, 2, 3), keepdims=True) + 1e-6), thumbnails / 255], 3)
    parts = [np.tile(places[:, None], _SIDE)]
    for cells in (_CELLS, 2, 1):
        side = maps.shape[1] // cells
        maps = maps.reshape(len(maps), cells, side, cells, side, -1).mean((2, 4))
        parts += [np.sqrt(maps).reshape(len(maps), -1)] * (_CELLS // cells)
    return np.hstack(parts)


def mirror_changes_labels(pack: Pack) -> bool:
    """Whether some class or value is told much less well once a picture and its mirror image look the same."""
    if len(pieces := list(islice(_pieces(pack), _MOST_OBJECTS))) < 2 * _FEWEST_EXAMPLES:
        return False
    pictures, places, targets = zip(*pieces, strict=True)
    thumbnails, columns = np.array(pictures, np.float32), as_columns(targets)
    columns = columns[:, np.count_nonzero(columns, axis=0) >= _FEWEST_EXAMPLES]
    plain, mirrored = _described(thumbnails, np.array(places)), _described(thumbnails[:, :, ::-1], -np.array(places))
    seeing, blind = explained_shares(plain, columns), explained_shares(plain + mirrored, columns)
    return bool((seeing - np.maximum(blind, 0) > np.maximum(_LEAST_LOSS, _LEAST_SHARE_LOST * seeing)).any())
