"""Reading and resizing an image, once for training, scoring and prediction."""

import base64
import hashlib
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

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
PAD_GREY = 128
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

    def tile(self, pixels: Pixels, x: int, y: int) -> Pixels:
        return padded(pixels[y : y + self.height, x : x + self.width], self.height, self.width, PAD_GREY)

    def central_input(self, picture: Image.Image) -> Pixels:
        """(height, width, 3), also where the picture makes many."""
        pixels = self.image(picture)
        return self.tile(pixels, max(0, pixels.shape[1] - self.width) // 2, max(0, pixels.shape[0] - self.height) // 2)
