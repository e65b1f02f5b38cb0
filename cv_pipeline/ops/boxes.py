"""Boxes in NumPy, as (..., 4) arrays of x0, y0, x1, y1."""

from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats, picked


def area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def shared_area(first: Floats, second: Floats) -> Floats:
    """Pair by pair, with broadcasting."""
    width, height = (
        np.minimum(first[..., i + 2], second[..., i + 2]) - np.maximum(first[..., i], second[..., i]) for i in (0, 1)
    )
    return np.asarray(width.clip(min=0) * height.clip(min=0))


def iou(first: Floats, second: Floats) -> Floats:
    shared = shared_area(first, second)
    return np.asarray(shared / (area(first) + area(second) - shared))


def around(points: Floats) -> Floats:
    """The box of each set of (..., N, 2) points. Those that are NaN do not count."""
    return np.concatenate([np.fmin.reduce(points, -2), np.fmax.reduce(points, -2)], -1)


def corners(boxes: Any) -> Any:
    """(..., 4, 2), clockwise from the top left. It takes tensors too."""
    return picked(boxes, (0, 1, 2, 1, 2, 3, 0, 3)).reshape(*boxes.shape[:-1], 4, 2)
