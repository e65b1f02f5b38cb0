"""Rotated boxes as (..., 4, 2) corners in order round them. All but `enclosing` take arrays and tensors alike."""

from itertools import pairwise
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats, picked

_TINY = 1e-6
_ROUND = 1.1
"""An outline whose upright box is no more than this much larger than its least has no direction."""


def _cross(first: Any, second: Any) -> Any:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _not_zero(values: Any) -> Any:
    return values + 2 * _TINY * (abs(values) < _TINY)


def within(points: Any, boxes: Any) -> tuple[Any, Any]:
    """The (..., N) x and y of (..., N, 2) points, in coordinates in which their box is the unit square."""
    origin = boxes[..., :1, :]
    across, down, points = boxes[..., 1:2, :] - origin, boxes[..., 3:, :] - origin, points - origin
    area = _not_zero(_cross(across, down))
    return _cross(points, down) / area, _cross(across, points) / area


def overlap(first: Any, second: Any) -> tuple[Any, Any]:
    """The area that each pair shares, and that of the first, both as shares of the second's.

    Each edge of the first is cut where it crosses the line of one of the second's sides.
    Clamping those points into the second then gives the outline of the shared part. This needs no branches, so it can
    be exported and differentiated, and edges that coincide are no special case.
    """
    x, y = within(first, second)
    dx, dy = (picked(one, (1, 2, 3, 0)) - one for one in (x, y))
    crossings = []
    for start, step in ((x, _not_zero(dx)), (y, _not_zero(dy))):
        at_0, at_1 = (-start / step).clip(0, 1), ((1 - start) / step).clip(0, 1)
        crossings += [at_0.clip(max=at_1), at_0.clip(min=at_1)]
    x_low, x_high, y_low, y_high = crossings
    inner = x_low.clip(min=y_low), x_high.clip(max=y_high)
    in_order = x_low.clip(max=y_low), inner[0].clip(max=inner[1]), inner[0].clip(min=inner[1]), x_high.clip(min=y_high)
    path = [((x + along * dx).clip(0, 1), (y + along * dy).clip(0, 1)) for along in (0, *in_order, 1)]
    twice_shared: Any = sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in pairwise(path))
    return abs(twice_shared.sum(-1)) / 2, abs((x * dy - y * dx).sum(-1)) / 2


def iou(first: Any, second: Any) -> Any:
    """Pair by pair, with broadcasting."""
    shared, own = overlap(first, second)
    return shared / (own + 1 - shared)


def enclosing(points: Floats) -> Floats:
    """The (4, 2) corners, clockwise as seen, of the least rectangle round (N, 2) points. Upright if they are round."""
    import cv2

    middle = points.mean(0)
    angle = np.radians(cv2.minAreaRect((points - middle).astype(np.float32))[2])
    rectangles = []
    for cos, sin in ((np.cos(angle), np.sin(angle)), (1, 0)):
        turned = (points - middle) @ (axes := np.array([[cos, -sin], [sin, cos]]))
        (x0, y0), (x1, y1) = turned.min(0), turned.max(0)
        rectangles.append(((x1 - x0) * (y1 - y0), np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) @ axes.T + middle))
    (least, corners), (upright, upright_corners) = rectangles
    # Four points are a box that someone has turned, however slightly.
    is_round = len(points) > 4 and upright <= _ROUND * least
    return np.asarray((upright_corners if is_round else corners).round(4))
