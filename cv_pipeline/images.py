"""Reading an image, once for training, scoring and prediction."""

import base64
import hashlib
import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from cv_pipeline.errors import InputError
from cv_pipeline.rasters import MAX_PIXELS, Raster, as_raster, read_raster, refuse_oversized
from cv_pipeline.rendering import Levels, Rendering, common_background, common_levels, tone, value_range

Pixels = NDArray[np.uint8]
Window = tuple[int, int, int, int]
"""x0, y0, x1, y1 in whole pixels."""

HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = HEIF_SUFFIXES | frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SKETCH_SIDE = 16
NEEDS_HEIF_PLUGIN = "HEIC needs a Pillow plugin: run `pip install pillow-heif`, or convert the photos to JPEG"

_PLAIN = Rendering()
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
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

    def detached(self) -> "UnreadableImage":
        """To be handed on as a value. A traceback would hold its callers' images until the next garbage collection."""
        return UnreadableImage(self.path, self.reason)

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
    levels: Levels | None = None
    """The range of its values, if it has more than 8 bits."""
    tone: str = ""
    """As `rendering.tone` gives it, if the picture has transparent parts."""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def fits_only_unturned(self, size: tuple[int, int]) -> bool:
        """Whether `size` (width, height) is that of the stored pixels and not of the upright picture."""
        return self.orientation >= 5 and size == (self.height, self.width) != self.size

    def has_shape_of(self, size: tuple[int, int]) -> bool:
        """Whether `size` (width, height) could be this picture, resized."""
        return max(size) < 2**31 and abs(size[0] * self.height / (size[1] * self.width) - 1) < 0.02


def sketches(headers: Iterable[Header]) -> NDArray[np.float32]:
    """(N, SKETCH_SIDE, SKETCH_SIDE) grey levels."""
    content = b"".join(base64.b64decode(header.sketch) for header in headers)
    return np.frombuffer(content, np.uint8).reshape(-1, SKETCH_SIDE, SKETCH_SIDE).astype(np.float32)


def cosine_waves(count: int) -> NDArray[np.float32]:
    """(count, SKETCH_SIDE) the lowest frequencies of the discrete cosine transform (DCT), as unit vectors."""
    waves = np.cos(np.pi / SKETCH_SIDE * np.outer(np.arange(count), np.arange(0.5, SKETCH_SIDE)))
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)


def _is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS


def heif_plugin() -> str | None:
    """The module of the user's Pillow plugin for HEIC. None is a dependency, for their licences and their holes."""
    return next(filter(find_spec, ("pillow_heif", "pi_heif")), None)


def _open(source: Path | io.BytesIO, start: bytes, most_pixels: int = MAX_PIXELS) -> Image.Image:
    if _is_heif(start) and "HEIF" not in Image.OPEN and (plugin := heif_plugin()):
        import_module(plugin).register_heif_opener()
    image = Image.open(source, formats=(*_DECODERS, *{"HEIF"} & Image.OPEN.keys()))
    try:
        refuse_oversized(*image.size, most_pixels)
    except ValueError:
        image.close()
        raise
    return image


@contextmanager
def _naming(path: object, start: bytes) -> Iterator[None]:
    """Whatever goes wrong with an image inside the block is an `UnreadableImage`."""
    try:
        yield
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        needs_plugin = _is_heif(start) and "HEIF" not in Image.OPEN
        raise UnreadableImage(path, NEEDS_HEIF_PLUGIN if needs_plugin else "not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from None


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a mask lazily, with its values as they are stored."""
    with _naming(path, b""), _open(path, b"") as image:
        yield image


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


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(path, error.strerror or "no access") from None


def _raster_of(image: Image.Image, rendering: Rendering) -> Raster | None:
    """None where Pillow's own conversion to RGB is right."""
    deep = image.mode.startswith(("I", "F"))
    if not deep and not rendering.bands:
        return None
    orientation = _orientation(image)
    values = np.atleast_3d(np.asarray(image if deep or image.mode in ("L", "LA", "RGBA") else image.convert("RGB")))
    return as_raster(values, rendering.bands, has_alpha=False)._replace(orientation=orientation)


@contextmanager
def _decoded(
    path: object, content: bytes, rendering: Rendering, most_pixels: int = MAX_PIXELS
) -> Iterator[Image.Image | Raster]:
    with _naming(path, content):
        raster = None if rendering.per_image else read_raster(content, rendering, most_pixels)
        if raster is not None:
            yield raster
            return
        with _open(io.BytesIO(content), content, most_pixels) as image:
            if image.format == "TIFF" and rendering.page:
                image.seek(rendering.page - 1)
            yield _raster_of(image, rendering) or image


def _to_8_bits(raster: Raster, rendering: Rendering) -> Image.Image:
    pixels = rendering.to_8_bits(raster.values)
    pixels = 255 - pixels if raster.inverted else pixels
    pixels = pixels if raster.alpha is None else np.dstack([pixels, raster.alpha])
    return turn_upright(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), raster.orientation)


def upright_rgb(image: Image.Image | Raster, rendering: Rendering = _PLAIN) -> Image.Image:
    """The picture that a viewer shows, as 8-bit RGB."""
    if raster := image if isinstance(image, Raster) else _raster_of(image, rendering):
        image = _to_8_bits(raster, rendering)
    assert isinstance(image, Image.Image)
    orientation = _orientation(image)
    image.load()
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, rendering.background), image.convert("RGBA"))
    return turn_upright(image if image.mode == "RGB" else image.convert("RGB"), orientation)


def read_header(path: Path, rendering: Rendering = _PLAIN) -> Header:
    """It does not depend on the `levels` and `background` of `rendering`, which are chosen from the headers."""
    content, levels, its_tone = _content(path), None, ""
    own = Rendering(per_image=rendering.per_image)
    with _decoded(path, content, rendering) as image:
        if isinstance(image, Raster):
            if image.values.dtype != np.uint8 and (levels := value_range(image.values)):
                own = replace(own, levels=common_levels([levels]))
            image = _to_8_bits(image, own)
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        # For a JPEG this skips most of the decoding.
        image.draft("L", (4 * SKETCH_SIDE, 4 * SKETCH_SIDE))
        if image.has_transparency_data:
            small = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST).convert("RGBA"))
            its_tone = tone(small) if small[..., 3].min() < 128 else ""
            own = own if own.per_image else replace(own, background=common_background([its_tone]))
        grey = turn_upright(image, orientation) if image.format == "JPEG" else upright_rgb(image, own)
        sketch = grey.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR).tobytes()
    digest = hashlib.sha256(content).hexdigest()[:24]
    return Header(width, height, orientation, digest, base64.b64encode(sketch).decode(), levels, its_tone)


def read_image(path: Path, at_least: int | None = None, rendering: Rendering = _PLAIN) -> Image.Image:
    """With `at_least`, a JPEG may be decoded at a fraction of its size that leaves each side that many pixels."""
    with _decoded(path, _content(path), rendering) as image:
        if at_least and isinstance(image, Image.Image):
            image.draft("RGB", (at_least, at_least))
        return upright_rgb(image, rendering)


def decode_image(name: str, content: bytes, rendering: Rendering, most_pixels: int) -> Image.Image:
    with _decoded(name, content, rendering, most_pixels) as image:
        return upright_rgb(image, rendering)
