"""Boxes in NumPy, as (..., 4) arrays of x0, y0, x1, y1."""

import numpy as np

from cv_pipeline.arrays import Floats


def iou(first: Floats, second: Floats) -> Floats:
    """Pair by pair, with broadcasting."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = sides.clip(min=0).prod(-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second))
    return np.asarray(shared / (areas - shared))
