"""Outlines and run-length regions, from the ways that annotation tools describe them."""

from collections.abc import Iterable, Mapping

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets.regions import Shape, box_outline


def turned(points: Floats, degrees: float, about: Iterable[float] | None = None) -> Floats:
    """(N, 2) points, turned clockwise as the picture is seen. By default about their middle."""
    if not degrees:
        return points
    centre = (points.min(0) + points.max(0)) / 2 if about is None else np.array(list(about))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(((points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre).round(9))


def ellipse(centre: Iterable[float], radii: Iterable[float]) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return np.asarray(
        np.array(list(centre)) + np.array(list(radii)) * np.column_stack([np.cos(angles), np.sin(angles)])
    )


def bounds(shape: Shape) -> list[float]:
    """x0, y0, x1, y1 of polygons or of a run-length region."""
    if isinstance(shape, Mapping):
        return run_lengths.bounds(run_lengths.compressed(shape))
    points = shape[0] if len(shape) == 1 else np.vstack(shape)
    return [*points.min(0), *points.max(0)]


def turned_box(corners: Iterable[float], degrees: float) -> Floats:
    return turned(box_outline(corners), degrees)
