"""Reading an image, once for training, scoring and prediction."""

import base64
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from cv_pipeline.errors import InputError

Pixels = NDArray[np.uint8]
Window = tuple[int, int, int, int]
"""x0, y0, x1, y1 in whole pixels."""

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SKETCH_SIDE = 8
MAX_PIXELS = 150_000_000

# Naming the decoders keeps Pillow from handing a mislabelled PostScript file to Ghostscript.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(InputError):
    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return UnreadableImage, (str(self.path), self.reason)


class Header(NamedTuple):
    """What a first look at an image tells. Width and height are the upright picture's."""

    width: int
    height: int
    orientation: int
    digest: str
    sketch: str = ""
    """The upright picture's grey levels at SKETCH_SIDE × SKETCH_SIDE, in base64."""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def fits_only_unturned(self, size: tuple[int, int]) -> bool:
        """Whether `size` (width, height) is that of the stored pixels and not of the upright picture."""
        return self.orientation >= 5 and size == (self.height, self.width) != self.size

    def has_shape_of(self, size: tuple[int, int]) -> bool:
        """Whether `size` (width, height) could be this picture, resized."""
        return abs(size[0] * self.height / (size[1] * self.width) - 1) < 0.02


@contextmanager
def opened(source: Path | io.BytesIO) -> Iterator[Image.Image]:
    """Open an image lazily. Whatever goes wrong with it inside the block is an `UnreadableImage`."""
    try:
        with Image.open(source, formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError:
        raise UnreadableImage(source, "not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImage(source, getattr(error, "strerror", None) or str(error)) from None


def _orientation(image: Image.Image) -> int:
    # Pillow turns TIFFs upright by itself, and would decode a whole PNG to look for tags that it lacks.
    if image.format == "TIFF" or not ("exif" in image.info or "xmp" in image.info):
        return 1
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError):
        return 1
    return int(value) if value in _TURN_UPRIGHT else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _TURN_UPRIGHT:
        return image
    turned = image.transpose(_TURN_UPRIGHT[orientation])
    # Or it, and any part cut from it, would be turned again.
    turned.info = {}
    return turned


def read_header(path: Path) -> Header:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UnreadableImage(path, error.strerror or "no access") from None
    with opened(io.BytesIO(content)) as image:
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        # For a JPEG this skips most of the decoding.
        image.draft("L", (8 * SKETCH_SIDE, 8 * SKETCH_SIDE))
        grey = turn_upright(image, orientation) if image.format == "JPEG" else upright_rgb(image)
        sketch = grey.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR).tobytes()
    return Header(
        width, height, orientation, hashlib.sha256(content).hexdigest()[:24], base64.b64encode(sketch).decode()
    )


def to_8_bits(values: NDArray[np.generic]) -> Pixels:
    """Scale by the smallest usual range that holds the values: 0–1 floats, or 8, 12 or 16 bits."""
    levels = np.nan_to_num(values.astype(np.float32)).clip(min=0)
    brightest = float(levels.max())
    ranges = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    white = next((top for top in ranges if brightest <= top), brightest)
    return np.asarray(np.rint(levels * (255 / white)), np.uint8)


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture that a viewer shows, as 8-bit RGB. Transparent parts are white."""
    orientation = _orientation(image)
    image.load()
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return turn_upright(image if image.mode == "RGB" else image.convert("RGB"), orientation)


def read_image(path: Path, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a JPEG may be decoded at a fraction of its size that leaves each side that many pixels."""
    with opened(path) as image:
        if at_least:
            image.draft("RGB", (at_least, at_least))
        return upright_rgb(image)
