"""Predicting a large image by overlapping tiles, and joining what they find."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.images import Pixels
from cv_pipeline.ops.boxes import iou
from cv_pipeline.ops.components import connected_groups
from cv_pipeline.parallel import chunks
from cv_pipeline.resizing import Placement, Resize
from cv_pipeline.targets import Anomaly, Decoding, Instances, Mask, Outputs, Target
from cv_pipeline.targets.mask_decoding import Logits

JoinTiles = Callable[[Iterator[Outputs], Placement, Resize, Decoding], Target]
"""From each tile's outputs, row after row, to the prediction for the whole image."""

_EDGE_SHARE = 1 / 64
"""A box that comes within this share of a tile's side, or two pixels, of its edge is taken to be cut by it."""
_SAME_OBJECT_IOU = 0.4


def _blend_weights(starts: Integers, resize: Resize) -> NDArray[np.float32]:
    """(tiles, side) along one axis. They fade out towards a tile's edges, and add up to 1 at every pixel."""
    places = starts[:, None] + np.arange(resize.width)
    inward = np.minimum(np.arange(0.5, resize.width), np.arange(resize.width - 0.5, 0, -1))
    weights = np.broadcast_to(np.minimum(1, inward / max(1, resize.overlap)) ** 2, places.shape)
    return np.asarray(weights / np.bincount(places.ravel(), weights.ravel())[places], np.float32)


def _blended_bands(tiles: Iterator[Outputs], size: tuple[int, int], resize: Resize) -> Iterator[Logits]:
    """Rows are handed on as soon as no later tile covers them."""
    (xs, ys), side = resize.tile_starts(size), resize.width
    across, down = _blend_weights(xs, resize), _blend_weights(ys, resize)
    band = None
    for y, next_y, row_weights in zip(ys, [*ys[1:], size[1]], down, strict=True):
        for x, column_weights in zip(xs, across, strict=True):
            logits = next(tiles)["logits"]
            if band is None:
                band = np.zeros((len(logits), side, xs[-1] + side), np.float32)
            band[:, :, x : x + side] += logits * (row_weights[:, None] * column_weights)
        assert band is not None
        finished = next_y - y
        yield band[:, :finished, : size[0]]
        band = np.pad(band[:, finished:], ((0, 0), (0, finished), (0, 0)))


def _join_logits(
    kind: type[Mask], tiles: Iterator[Outputs], placement: Placement, resize: Resize, decoding: Decoding
) -> Mask:
    return kind.from_bands(_blended_bands(tiles, placement.resized, resize), placement, decoding)


join_masks, join_anomalies = partial(_join_logits, Mask), partial(_join_logits, Anomaly)


def _seen_twice(xyxy: Floats, labels: Integers, cells: Integers, corners: Integers, side: int) -> Integers:
    """(pairs, 2) boxes of neighbouring tiles that agree best with each other in the strip that both tiles see.

    `cells` are each box's tile as (column, row), and `corners` is the grid of the tiles' top left corners.
    """
    from scipy.spatial import KDTree

    pairs = [np.zeros((0, 2), np.int64)]
    for step in np.array([(1, 0), (0, 1), (1, 1), (-1, 1)]):
        views = []
        for other, first in ((cells + step, cells), (cells - step, cells - step)):
            numbers = np.flatnonzero(((other >= 0) & (other < corners.shape[:2])).all(1))
            corner = np.tile(corners[other[numbers, 0], other[numbers, 1]], 2)
            seen = xyxy[numbers].clip(corner, corner + side)
            there = (seen[:, 2:] > seen[:, :2]).all(1)
            # Other strips and other classes lie out of the search's reach.
            keys = np.column_stack([first[numbers], labels[numbers]]) * 4.0 * side
            views.append((numbers[there], np.hstack([seen, keys])[there]))
        (ours, our_points), (theirs, their_points) = views
        if len(ours) and len(theirs):
            nearest = KDTree(their_points).query(our_points, distance_upper_bound=side)[1]
            back = KDTree(our_points).query(their_points, distance_upper_bound=side)[1]
            mutual = np.flatnonzero(np.append(back, -1)[nearest] == np.arange(len(ours)))
            mutual = mutual[iou(our_points[mutual, :4], their_points[nearest[mutual], :4]) >= _SAME_OBJECT_IOU]
            pairs.append(np.column_stack([ours[mutual], theirs[nearest[mutual]]]))
    return np.concatenate(pairs)


def _cuts(xyxy: Floats, cells: Integers, starts: Iterable[Integers], side: int) -> tuple[NDArray[np.bool_], ...]:
    """Which boxes an edge between tiles cuts, and which of those the next tile sees all of, and more."""
    margin = max(2, side * _EDGE_SHARE)
    cut, redundant = np.zeros((2, len(xyxy)), bool)
    for axis, along in enumerate(starts):
        before, own, after = (np.array([-np.inf, *along, np.inf])[cells[:, axis] + shift] for shift in range(3))
        low, high = xyxy[:, axis], xyxy[:, axis + 2]
        at_start = np.isfinite(before) & (low < own + margin)
        at_end = np.isfinite(after) & (high > own + side - margin)
        cut |= at_start | at_end
        redundant |= (at_start & (high < before + side - 2 * margin)) | (at_end & (low > after + 2 * margin))
    return cut, redundant


def join_instances(tiles: Iterator[Outputs], placement: Placement, resize: Resize, decoding: Decoding) -> Instances:
    """An object gets the best box of a tile that sees all of it or, if none does, the hull of its parts."""
    starts, side = resize.tile_starts(placement.resized), resize.width
    corners = np.stack(np.meshgrid(*starts, indexing="ij"), 2)
    in_tiles = [Instances.in_input_pixels(tile, decoding) for tile in tiles]
    rows, columns = np.divmod(np.repeat(np.arange(len(in_tiles)), list(map(len, in_tiles))), len(starts[0]))
    cells, origins = np.column_stack([columns, rows]), corners[columns, rows]
    found = Instances.concatenate(in_tiles).shifted(origins)
    assert found.scores is not None
    cut, redundant = _cuts(found.xyxy, cells, starts, side)
    # Whole boxes first, and the best of them first, so that each group's first box is the one to keep.
    order = np.flatnonzero(~redundant)[np.lexsort((-found.scores[~redundant], cut[~redundant]))]
    scores, found, cells, cut = found.scores[order], found[order], cells[order], cut[order]

    xyxy = found.xyxy
    groups = connected_groups(len(found), _seen_twice(xyxy, found.labels, cells, corners, side))
    best = np.zeros(groups.max(initial=-1) + 1, scores.dtype)
    np.maximum.at(best, groups, scores)
    # A faint box must not speak for a confident one, whether as the whole object or as a part of it.
    counts = np.flatnonzero(scores >= best[groups] / 2)
    firsts = counts[np.unique(groups[counts], return_index=True)[1]]
    joined, parts = xyxy[firsts], counts[cut[firsts][groups[counts]]]
    np.minimum.at(joined[:, :2], groups[parts], xyxy[parts, :2])
    np.maximum.at(joined[:, 2:], groups[parts], xyxy[parts, 2:])
    objects = replace(found[firsts], xyxy=joined, scores=best)
    for group in np.flatnonzero(np.bincount(groups[parts]) > 1) if found.fields else ():
        pieces = found[parts[groups[parts] == group]]
        whole = replace(pieces[:1], fields={name: one.merged(joined[group]) for name, one in pieces.fields.items()})
        for name, column in objects.columns().items():
            column[group] = column[group] if name in ("xyxy", "scores") else whole.columns()[name][0]
    return objects[np.argsort(-best, kind="stable")].in_original_pixels(placement)


def tile_batches(pixels: Pixels, resize: Resize, batch_size: int) -> Iterator[Pixels]:
    """(B, side, side, 3) tiles of a (height, width, 3) image, row after row."""
    xs, ys = resize.tile_starts((pixels.shape[1], pixels.shape[0]))
    for places in chunks(product(ys, xs), batch_size):
        yield np.stack([resize.tile(pixels, x, y) for y, x in places])
