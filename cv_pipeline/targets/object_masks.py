"""Each object's own mask, in memory that grows with the objects and not with the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Floats, picked
from cv_pipeline.drawing import Figure
from cv_pipeline.images import Pixels
from cv_pipeline.ops import run_lengths
from cv_pipeline.ops.boxes import corners
from cv_pipeline.ops.run_lengths import Code
from cv_pipeline.targets.fields import Array, Field, Move

GRID = 32
MARGIN = 0.125
"""A grid covers its box and this share of the box's width and height on each side."""
_INNER = round(GRID / (1 + 2 * MARGIN))


def grown(boxes: Array, margin: float = MARGIN) -> Array:
    """What the grids of (..., 4) boxes cover, in NumPy or torch."""
    return boxes + margin * (boxes - picked(boxes, (2, 3, 0, 1)))


def _resampled(levels: Pixels, frame: Floats, window: Floats, size: Sequence[int]) -> Pixels:
    """What `levels`, whose corners lie at the upright `frame`, show in a `window` of (width, height) cells."""
    low, steps = frame[0], (frame[2] - frame[0]) / levels.shape[::-1]
    steps = np.where(steps == 0, 1e-6, steps)
    (x, y), (dx, dy) = (window[:2] - low) / steps, (window[2:] - window[:2]) / size / steps
    image = Image.fromarray(levels).transform(
        (size[0], size[1]), Image.Transform.AFFINE, (dx, 0, x, 0, dy, y), Image.Resampling.BILINEAR
    )
    return np.asarray(image)


def as_grid(patch: NDArray[np.bool_]) -> Pixels:
    """(GRID, GRID) how much of each cell a tight patch covers, from 0 to 255. Its edge has the `MARGIN`."""
    grid, edge = np.zeros((GRID, GRID), np.uint8), (GRID - _INNER) // 2
    shrunk = Image.fromarray(patch.view(np.uint8) * 255).resize((_INNER, _INNER), Image.Resampling.BILINEAR)
    grid[edge:-edge, edge:-edge] = np.asarray(shrunk)
    return grid


def grid_frames(boxes: Floats) -> Floats:
    """(N, 4, 2) where the grids lie that `as_grid` makes of patches in these boxes."""
    return np.asarray(corners(grown(boxes, (GRID / _INNER - 1) / 2)))


@dataclass(frozen=True, eq=False)
class ObjectMasks(Field):
    """`values` are (N, 4, 2): where the corners of each mask lie, clockwise from its own top left.

    So moving the masks touches no pixel. Outside a batch, they stay upright.
    """

    pixels: Array
    """Exact: (N,) run-length codes of the whole image. For a network: (N, GRID, GRID) levels from 0 to 255."""
    size: tuple[int, int] | None = None
    """The image's (width, height)."""

    @classmethod
    def exact(cls, codes: Sequence[Code], size: tuple[int, int] | None) -> Self:
        frames = corners(np.array([(0, 0, *code["size"][::-1]) for code in codes], np.float64).reshape(-1, 4))
        return cls(frames, np.array(codes, object), size)

    @property
    def is_exact(self) -> bool:
        return bool(self.pixels.ndim == 1)

    def moved(self, move: Move) -> Self:
        return replace(self, values=move(self.values))

    def in_frame(self, size: tuple[int, int]) -> Self:
        return replace(self, size=size)

    def packed(self) -> Self:
        """Before any move."""
        if not self.is_exact:
            return self
        grids, boxes = np.zeros((len(self.pixels), GRID, GRID), np.uint8), np.zeros((len(self.pixels), 4))
        for row, (patch, left, top) in enumerate(map(run_lengths.decode, self.pixels)):
            grids[row], boxes[row] = as_grid(patch), (left, top, left + patch.shape[1], top + len(patch))
        return type(self)(grid_frames(boxes), grids)

    def patch(self, row: int) -> tuple[NDArray[np.bool_], int, int]:
        """The pixels round one mask, with their left and top."""
        if self.is_exact:
            return run_lengths.decode(self.pixels[row])
        frame = self.values[row]
        low, high = np.floor(frame.min(0)).clip(min=0), np.ceil(frame.max(0)).clip(max=self.size)
        sides = np.maximum(high - low, 1).astype(int)
        levels = _resampled(self.pixels[row], frame, np.concatenate([low, low + sides]), sides.tolist())
        return levels > 127, int(low[0]), int(low[1])

    def code(self, row: int) -> Code:
        if self.is_exact:
            return dict(self.pixels[row])
        assert self.size is not None
        return run_lengths.encode(*self.patch(row), self.size)

    def boxes(self) -> Floats:
        return np.reshape([run_lengths.bounds(self.code(row)) for row in range(len(self.values))], (-1, 4))

    def merged(self, box: Floats) -> Self:
        parts = [_resampled(*part, grown(box), (GRID, GRID)) for part in zip(self.pixels, self.values, strict=True)]
        return replace(self, values=corners(grown(box))[None], pixels=np.max(parts, 0)[None])

    def figure(self, row: int) -> Figure:
        import cv2

        patch, left, top = self.patch(row)
        # Small masks are traced finer, as a contour runs through the pixels' centres.
        fine = max(1, 96 // max(patch.shape))
        pixels = patch.view(np.uint8).repeat(fine, 0).repeat(fine, 1)
        contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        return Figure([(one[:, 0] + 0.5) / fine + (left, top) for one in contours if len(one) > 2])

    @classmethod
    def from_outputs(cls, values: Array, boxes: Floats, points: Sequence[str]) -> Self:
        return cls(corners(grown(boxes)), np.rint(255 * values).astype(np.uint8))

    @classmethod
    def from_json(cls, values: Sequence[Any], points: Sequence[str] = ()) -> Self:
        if not all(isinstance(value, dict) for value in values):
            raise ValueError("each object needs `segmentation`: COCO's run-length code, with `size` and `counts`")
        codes = list(map(run_lengths.compressed, values))
        if len(sizes := {(code["size"][1], code["size"][0]) for code in codes}) > 1:
            raise ValueError("the masks of one image differ in size")
        return cls.exact(codes, next(iter(sizes), None))

    def to_columns(self, name: str, *, for_coco: bool = False) -> dict[str, list[Any]]:
        codes = list(map(self.code, range(len(self.values))))
        return {name: codes, "area": list(map(run_lengths.area, codes))}
