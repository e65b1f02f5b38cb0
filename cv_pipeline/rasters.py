"""The values in image files that Pillow would change or drop: deep colour, further bands and further pages."""

import io
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.rendering import Rendering

if TYPE_CHECKING:
    from tifffile import TiffPageSeries

MAX_PIXELS = 150_000_000

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MOST_VALUES = 4 * MAX_PIXELS
_MOST_TRAILING_BANDS = 16
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB = 0, 1, 2
_ORIENTATION, _GDAL_NO_DATA = 274, 42113


class Raster(NamedTuple):
    values: NDArray[Any]
    """(height, width, 1 or 3), as stored."""
    alpha: NDArray[np.uint8] | None = None
    orientation: int = 1
    inverted: bool = False
    """Whether 0 is white."""


def refuse_oversized(width: int, height: int, most_pixels: int = MAX_PIXELS) -> None:
    if width * height > most_pixels:
        raise ValueError(f"{width}×{height} is over the limit of {most_pixels:,} pixels")


def _opaque(values: NDArray[Any]) -> float:
    return 1 if values.dtype.kind in "fb" else int(np.iinfo(values.dtype).max)


def as_raster(values: NDArray[Any], bands: tuple[int, ...] | None, *, has_alpha: bool) -> Raster:
    """From (height, width, bands) values. With `has_alpha`, the last of two or four bands is transparency."""
    count = values.shape[2]
    if bands:
        if max(bands) > count:
            raise ValueError(f"has no band {max(bands)}, which data.bands asks for; it has {count}")
        return Raster(values[..., [band - 1 for band in (*bands, *bands[-1:] * (len(bands) == 2))]])
    if has_alpha and count in (2, 4):
        alpha = np.rint(values[..., -1].astype(np.float32) * (255 / _opaque(values)))
        return Raster(values[..., :-1], np.nan_to_num(alpha).clip(0, 255).astype(np.uint8))
    if count not in (1, 3):
        example = "[1,2,3]" if count > 2 else "[1,2]"
        raise ValueError(f"has {count} bands; choose up to three, as red, green and blue, with data.bands={example}")
    return Raster(values)


def _is_transparency(band: NDArray[Any]) -> bool:
    """Most tools declare any fourth band to be alpha. Real alpha is opaque over most of what it shows."""
    return bool(2 * np.count_nonzero(band == _opaque(band)) >= np.count_nonzero(band))


def _axes(series: "TiffPageSeries") -> str:
    """A letter for each axis: Y, X, B for bands, and P for all that counts as pages."""
    shape = series.shape
    if series.kind == "shaped" and series.axes == "QYX" and shape[2] <= _MOST_TRAILING_BANDS < shape[0]:
        # An array of (height, width, bands) that was saved without saying so.
        return "YXB"
    band = "S" if "S" in series.axes else "C"
    return "".join(axis if axis in "YX" else "B" if axis == band else "P" for axis in series.axes)


def _extent(series: "TiffPageSeries", axis: str) -> int:
    return math.prod(size for size, letter in zip(series.shape, _axes(series), strict=True) if letter == axis)


def _page(series: "TiffPageSeries", index: int) -> NDArray[Any]:
    """(height, width, bands)."""
    axes, shape = _axes(series), series.shape
    alone = len(series) == _extent(series, "P") > 1
    if alone:
        shape = tuple(1 if letter == "P" else size for size, letter in zip(shape, axes, strict=True))
    if math.prod(shape) > _MOST_VALUES:
        raise ValueError(f"its {math.prod(shape):,} values are over the limit of {_MOST_VALUES:,}")
    values = series.asarray(key=index if alone else None, maxworkers=1).reshape(shape)
    values = values.transpose(sorted(range(len(axes)), key=lambda i: "PYXB".index(axes[i])))
    return np.asarray(values.reshape(-1, *(_extent(series, axis) for axis in "YXB"))[0 if alone else index])


def _tiff(content: bytes, rendering: Rendering, most_pixels: int) -> Raster | None:
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(content)) as file:
        first = file.series[0]
        size, tags = [_extent(first, axis) for axis in "XY"], first.keyframe
        refuse_oversized(size[0], size[1], most_pixels)
        # Pages of another size are thumbnails, or the levels of a pyramid.
        stacks = [one for one in file.series if [_extent(one, axis) for axis in "XY"] == size]
        pages = [(one, index) for one in stacks if not one.keyframe.is_mask for index in range(_extent(one, "P"))]
        bands, count = rendering.bands, _extent(first, "B")
        pages_are_bands = bool(bands) and count == 1 and rendering.page is None
        if len(pages) > 1 and rendering.page is None and not pages_are_bands:
            also = ", or up to three as colours with data.bands=[1,2]" * (count == 1)
            raise ValueError(f"has {len(pages)} pages; choose one with data.page=1{also}")
        if (rendering.page or 1) > len(pages):
            raise ValueError(f"has no page {rendering.page}, which data.page asks for; it has {len(pages)}")
        is_plain = first.dtype == np.uint8 and count == tags.samplesperpixel and tags.photometric == _RGB and count == 3
        if is_plain and len(pages) == 1:
            return None
        if tags.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB) or tags.bitspersample < 8:
            return None
        if pages_are_bands:
            assert bands is not None
            if max(bands) > len(pages):
                raise ValueError(f"has no band {max(bands)}, which data.bands asks for; it has {len(pages)}")
            values, bands = np.dstack([_page(*pages[band - 1]) for band in bands]), tuple(range(1, len(bands) + 1))
        else:
            values = _page(*pages[(rendering.page or 1) - 1])
        if values.dtype.kind not in "uif":
            raise ValueError(f"holds {values.dtype} values, which are no levels of brightness")
        has_alpha = any(tags.extrasamples) and _is_transparency(values[..., -1])
        raster = as_raster(values, bands, has_alpha=has_alpha)
        if _GDAL_NO_DATA in tags.tags and values.dtype != np.uint8:
            raster = raster._replace(values=np.where(raster.values == tags.nodata, np.float32("nan"), raster.values))
        return raster._replace(
            orientation=int(tags.tags.valueof(_ORIENTATION, 1)), inverted=tags.photometric == _MIN_IS_WHITE
        )


def read_raster(content: bytes, rendering: Rendering, most_pixels: int = MAX_PIXELS) -> Raster | None:
    """None for a file that Pillow reads faithfully. Raises ValueError with the reason if it cannot be read."""
    try:
        if content.startswith(_TIFF_STARTS):
            return _tiff(content, rendering, most_pixels)
        # In a PNG's header: 16 bits, and more than grey.
        if content.startswith(b"\x89PNG") and content[24:25] == b"\x10" and content[25:26] != b"\0":
            from imagecodecs import png_decode

            refuse_oversized(int.from_bytes(content[16:20]), int.from_bytes(content[20:24]), most_pixels)
            return as_raster(png_decode(content), rendering.bands, has_alpha=True)
    except (RuntimeError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
        raise ValueError(f"a damaged file ({error})") from None
    return None
