"""Reading, sizing and encoding the pictures that a page or a dashboard shows."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cv_pipeline.images import UnreadableImage, Window
from cv_pipeline.records import Sample
from cv_pipeline.targets import Target

SMALL, MEDIUM, LARGE = 256, 448, 720
"""Long sides."""
_MOST_BYTES_A_PIXEL, _MOST_BYTES_ANYHOW = 0.2, 12_000
_LEAST_CLOSE_UP = 48


class Picture(NamedTuple):
    url: str
    size: tuple[int, int]
    caption: str = ""


def jpeg(picture: Image.Image) -> bytes:
    """Noisy pictures get a lower quality, so that a page's size has a bound."""
    most = max(_MOST_BYTES_ANYHOW, _MOST_BYTES_A_PIXEL * max(picture.size) ** 2)
    for quality, subsampling in ((80, 0), (70, 2), (45, 2), (15, 2)):
        picture.save(content := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        if content.tell() <= most:
            break
    return content.getvalue()


def embedded(picture: Image.Image, caption: str = "") -> Picture:
    return Picture(f"data:image/jpeg;base64,{base64.b64encode(jpeg(picture)).decode()}", picture.size, caption)


def whole(size: Sequence[int]) -> Window:
    return 0, 0, size[0], size[1]


def close_up(window: Window, size: tuple[int, int]) -> Window:
    """A square round the window, with room to see what surrounds it, inside an image of `size`."""
    corners = np.reshape(window, (2, 2))
    sides = np.minimum(max(_LEAST_CLOSE_UP, min(max(size) // 6, min(size)), 2 * np.ptp(corners, axis=0).max()), size)
    start = (corners.mean(0) - sides / 2).astype(int).clip(0, size - sides)
    return tuple(np.concatenate([start, start + sides]).tolist())


class Photo(NamedTuple):
    """An image, perhaps decoded smaller than the `size` that its labels refer to."""

    image: Image.Image
    size: tuple[int, int]

    @classmethod
    def of(cls, root: Path, sample: Sample, at_least: int | None) -> "Photo":
        try:
            return cls(sample.read(root, at_least), sample.header.size)
        except UnreadableImage:
            return cls(Image.new("RGB", (1, 1), "grey"), sample.header.size)

    def view(self, long_side: int, window: Window | None = None) -> Image.Image:
        window = window or whole(self.size)
        sides = np.subtract(window[2:], window[:2])
        box = np.multiply(window, self.image.size * 2) / (self.size * 2)
        size = (math.ceil(side * long_side / sides.max()) for side in sides)
        return self.image.resize(tuple(size), Image.Resampling.BILINEAR, tuple(box.tolist()), 2)

    def shrunk(self) -> "Photo":
        """For keeping, where no close-up is needed."""
        return Photo(self.view(LARGE), self.size) if max(self.image.size) > LARGE else self

    def plain(self) -> Image.Image:
        """With nothing to draw on it, enlarging is left to whatever shows it."""
        return self.view(min(SMALL, max(self.size)))

    def with_target(self, target: Target, classes: Sequence[str], long_side: int) -> Image.Image:
        """A whole image's label is left to the caption, where it hides nothing."""
        if not target.spatial:
            return self.plain()
        picture = self.view(long_side)
        target.draw(picture, classes, picture.width / self.size[0])
        return picture
