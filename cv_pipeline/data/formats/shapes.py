"""Outlines and run-length regions, from the ways that annotation tools describe them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.rasters import refuse_oversized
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


def run_lengths(patch: NDArray[np.bool_], left: int, top: int, size: tuple[int, int]) -> dict[str, Any]:
    """COCO's run-length code of a (height, width) patch that lies in a picture of `size` (width, height)."""
    width, height = size
    refuse_oversized(width, height)
    inside = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    columns, rows = np.nonzero(np.diff(np.pad(inside.T, ((0, 0), (1, 1)))))
    edges = (columns + max(0, left)) * height + rows + max(0, top)
    return {"size": [height, width], "counts": np.diff(edges, prepend=0, append=width * height).tolist()}


def bounds(shape: Shape) -> list[float]:
    """x0, y0, x1, y1 of polygons or of a run-length region."""
    if isinstance(shape, Mapping):
        from hotcoco import mask

        height, width = shape["size"]
        runs: Any = shape if isinstance(shape["counts"], str) else mask.frPyObjects(dict(shape), height, width)
        x, y, width, height = np.ravel(mask.toBbox(runs)).tolist()
        return [x, y, x + width, y + height]
    points = shape[0] if len(shape) == 1 else np.vstack(shape)
    return [*points.min(0), *points.max(0)]


def turned_box(corners: Iterable[float], degrees: float) -> Floats:
    return turned(box_outline(corners), degrees)
