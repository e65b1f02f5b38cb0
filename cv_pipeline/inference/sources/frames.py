"""One picture with its pixels, whatever it came from."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.errors import InputError
from cv_pipeline.images import decode_image, read_image, upright_rgb
from cv_pipeline.rasters import as_raster
from cv_pipeline.rendering import Rendering


class ImageFile(NamedTuple):
    folder: Path
    name: str
    """The path from there, by which results name it."""

    @property
    def path(self) -> Path:
        return self.folder / self.name


class Upload(NamedTuple):
    """An image file's bytes."""

    name: str
    content: bytes
    most_pixels: int


class Moment(NamedTuple):
    """Where in a video a frame is."""

    frame: int
    time: float
    """In seconds."""
    rate: float
    """Of the frames that are taken from it, for each second."""


class Frame(NamedTuple):
    picture: Image.Image
    """Upright 8-bit RGB."""
    file: ImageFile | None = None
    moment: Moment | None = None


Source = ImageFile | Upload | Frame | Image.Image | NDArray[Any]


def read_frame(source: Source, rendering: Rendering) -> Frame:
    if isinstance(source, Frame):
        return source
    if isinstance(source, Upload):
        return Frame(decode_image(source.name, source.content, rendering, source.most_pixels))
    if isinstance(source, ImageFile):
        return Frame(read_image(source.path, None, rendering), source)
    if isinstance(source, np.ndarray) and not (
        source.size and source.ndim in (2, 3) and (rendering.bands or source.shape[2:] in ((), (1,), (3,), (4,)))
    ):
        raise InputError(f"An image array must be (height, width) or (height, width, 3) RGB, not {source.shape}.")
    try:
        if isinstance(source, Image.Image):
            return Frame(upright_rgb(source, rendering))
        if rendering.per_image:
            source = rendering.to_8_bits(source)
        return Frame(upright_rgb(as_raster(np.atleast_3d(source), rendering.bands, has_alpha=True), rendering))
    except ValueError as error:
        raise InputError(f"Cannot read an image in memory: {error}.") from None
