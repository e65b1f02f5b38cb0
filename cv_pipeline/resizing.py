"""How a picture becomes the network's input: a centre crop, a letterbox, a stretch or tiles."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.images import Pixels

PAD_GREY = 128
WINDOW_STEP = 32
"""Of a training window's side. Every stride divides it, so a window needs no padding."""


class Placement(NamedTuple):
    """An original's (width, height), and the (width, height) that it covers from the input's top left corner."""

    original: tuple[int, int]
    resized: tuple[int, int]

    def to_input(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """(..., 2) points as x, y."""
        return np.asarray(points * np.divide(self.resized, self.original))

    def to_original(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(points / np.divide(self.resized, self.original))


def padded(pixels: Pixels, height: int, width: int, fill: int) -> Pixels:
    """In the top left corner of a canvas."""
    if pixels.shape[:2] == (height, width):
        return pixels
    canvas = np.full((height, width, *pixels.shape[2:]), fill, np.uint8)
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas


@dataclass(frozen=True)
class Resize:
    """How any picture becomes network inputs of height × width, with Pillow's bilinear filter.

    "crop" is a centre crop of the largest square. "pad" is a letterbox, with the picture in the top left corner.
    "stretch" makes it fill the input. "tiles" shrinks it by `scale`, and covers it with inputs that share at least
    `overlap` pixels.
    """

    mode: Literal["crop", "pad", "stretch", "tiles"]
    height: int
    width: int
    scale: float = 1.0
    overlap: int = 0

    @property
    def tiled(self) -> bool:
        return self.mode == "tiles"

    def pixels_within(self, side: int | None) -> int:
        """Of a square window on one input, or else of all of that."""
        return math.prod(min(length, side or length) for length in (self.height, self.width))

    def place(self, size: tuple[int, int]) -> Placement:
        if self.mode in ("crop", "stretch"):
            return Placement(size, (self.width, self.height))
        scale = self.scale if self.tiled else min(self.width / size[0], self.height / size[1])
        return Placement(size, (max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))

    def image(self, picture: Image.Image, size: tuple[int, int] | None = None) -> Pixels:
        """(height, width, 3), or for tiles the whole picture. `size` is the original's, if it was decoded smaller."""
        return self._apply(picture, size or picture.size, Image.Resampling.BILINEAR, PAD_GREY)

    def mask(self, classes: Pixels, fill: int) -> Pixels:
        """(height, width). Pillow's nearest filter samples pixel centres, as `nearest-exact` does."""
        picture = Image.fromarray(classes)
        return self._apply(picture, picture.size, Image.Resampling.NEAREST, fill)

    def _apply(self, picture: Image.Image, size: tuple[int, int], method: Image.Resampling, fill: int) -> Pixels:
        if self.mode == "crop" and picture.width != picture.height:
            side = min(picture.size)
            left, top = (picture.width - side) // 2, (picture.height - side) // 2
            picture = picture.crop((left, top, left + side, top + side))
        wanted = self.place(size).resized
        resized = np.asarray(picture if picture.size == wanted else picture.resize(wanted, method))
        return resized if self.tiled else padded(resized, self.height, self.width, fill)

    def tile_starts(self, size: tuple[int, int]) -> list[NDArray[np.int64]]:
        """The tiles' left edges and their top edges, evenly spread over a resized picture of (width, height)."""
        spans = (max(0, length - self.width) for length in size)
        stride = self.width - self.overlap
        return [np.linspace(0, span, 1 + math.ceil(span / stride)).round().astype(np.int64) for span in spans]

    def count_inputs(self, size: tuple[int, int]) -> int:
        """How many an original of (width, height) makes."""
        return math.prod(map(len, self.tile_starts(self.place(size).resized))) if self.tiled else 1

    def tile(self, pixels: Pixels, x: int, y: int) -> Pixels:
        return padded(pixels[y : y + self.height, x : x + self.width], self.height, self.width, PAD_GREY)

    def central_input(self, picture: Image.Image) -> Pixels:
        """(height, width, 3), also where the picture makes many."""
        pixels = self.image(picture)
        return self.tile(pixels, max(0, pixels.shape[1] - self.width) // 2, max(0, pixels.shape[0] - self.height) // 2)
