"""From a segmenter's logits to the original's pixels, a band of rows at a time, so that memory stays small."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Integers
from cv_pipeline.images import Pixels
from cv_pipeline.ops.components import remove_small_components
from cv_pipeline.resizing import Placement

Logits = NDArray[np.float32]
"""(classes, height, width)"""

_GRID = 32
_LEVELS_PER_LOGIT, _EVEN = 16, 128


def grid(height: int, width: int) -> tuple[Integers, Integers]:
    """The rows and columns of evenly spread points. Curves and suspects come from the scores there, which is cheap."""
    places = (np.arange(_GRID) + 0.5) / _GRID
    return (places * height).astype(np.int64)[:, None], (places * width).astype(np.int64)


def _resized(plane: Logits, size: tuple[int, int], rows: tuple[float, float]) -> Logits:
    if size == plane.shape[::-1] and rows == (0, len(plane)):
        return plane
    box = (0, max(0, rows[0]), plane.shape[1], min(len(plane), rows[1]))
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box))


def _classes(logits: Logits, size: tuple[int, int], rows: tuple[float, float]) -> Pixels:
    """Resizing logits gives smooth outlines. Only the classes that win somewhere are resized, one at a time."""
    best, pixels = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.uint8)
    for index in np.flatnonzero((logits == logits.max(0)).any((1, 2))).tolist():
        plane = _resized(logits[index], size, rows)
        np.putmask(pixels, plane > best, index)
        np.maximum(best, plane, out=best)
    return pixels


def enlarge(bands: Iterable[Logits], placement: Placement, positive: int | None) -> tuple[Pixels, Logits]:
    """The class of each of the original's pixels or, with a `positive` class, its odds; and the logits on the `grid`.

    `bands` cover the resized image from top to bottom. Odds are in the steps that `cut` reads.
    """
    (width, height), resized_height = placement.original, placement.resized[1]
    pixels, sketch = np.empty((height, width), np.uint8), []
    (ys, xs), scale = grid(*placement.resized[::-1]), resized_height / height
    top, done, above = 0, 0, None
    for band in bands:
        bottom = top + band.shape[1]
        sketch.append(band[:, ys[(top <= ys[:, 0]) & (ys[:, 0] < bottom)] - top, xs])
        if above is not None and scale != 1:
            # The original's rows between two bands need both.
            band, top = np.concatenate([above, band], 1), top - 1
        end = height if bottom == resized_height else math.floor((bottom - 0.5) / scale + 0.5)
        size, rows = (width, end - done), (done * scale - top, end * scale - top)
        if positive is None:
            pixels[done:end] = _classes(band, size, rows)
        else:
            odds = _resized(band[positive] - band[1 - positive], size, rows)
            pixels[done:end] = (odds * _LEVELS_PER_LOGIT + _EVEN).clip(0, 255)
        top, done, above = bottom, end, band[:, -1:].copy()
    return pixels, np.concatenate(sketch, 1)


class Peak:
    """The highest odds, anywhere in an image, of some class against the `good` one."""

    def __init__(self, good: int | None) -> None:
        self.good, self.margin = good, -math.inf

    def add(self, band: Logits) -> Logits:
        if self.good is not None and band.size:
            margins = np.delete(band, self.good, 0).max(0) - band[self.good]
            self.margin = max(self.margin, float(margins.max()))
        return band

    @property
    def score(self) -> float | None:
        return None if self.good is None else (1 + math.tanh(self.margin / 2)) / 2


def logit(threshold: float) -> float:
    return math.log(threshold / (1 - threshold)) if 0 < threshold < 1 else math.copysign(math.inf, threshold - 0.5)


def cut(odds: Pixels, positive: int, threshold: float, min_area: int = 0) -> Pixels:
    """The classes of a two-class mask."""
    found = odds >= _EVEN + _LEVELS_PER_LOGIT * logit(threshold)
    if min_area > 1:
        remove_small_components(found, min_area)
    return (found if positive else ~found).view(np.uint8)
