"""One picture with its pixels, whatever it came from."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.errors import InputError
from cv_pipeline.images import read_image, to_8_bits, upright_rgb


class ImageFile(NamedTuple):
    folder: Path
    name: str
    """The path from there, by which results name it."""

    @property
    def path(self) -> Path:
        return self.folder / self.name


Source = ImageFile | Image.Image | NDArray[Any]


class Frame(NamedTuple):
    picture: Image.Image
    """Upright 8-bit RGB."""
    file: ImageFile | None = None


def read_frame(source: Source) -> Frame:
    if isinstance(source, ImageFile):
        return Frame(read_image(source.path), source)
    if isinstance(source, Image.Image):
        return Frame(upright_rgb(source))
    if source.size == 0 or source.ndim < 2 or source.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be (height, width) or (height, width, 3) RGB, not {source.shape}.")
    pixels = source if source.dtype == np.uint8 else to_8_bits(source)
    return Frame(upright_rgb(Image.fromarray(pixels[..., 0] if source.shape[2:] == (1,) else pixels)))
