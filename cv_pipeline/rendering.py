"""How an image that is not plain 8-bit RGB becomes that: its page, its bands, its levels and its background."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.errors import InputError

Levels = tuple[float, float]
"""The values that become black and white."""

PER_IMAGE = "per_image"
_NO_DATA = (-9999, -32767, -32768, -99999, -(2**31))
_HUGE = 1e30
_MOST_SAMPLED = 2**18


@dataclass(frozen=True)
class Rendering:
    """One for a whole data set, and for the model trained on it. The `data.*` options of the same names."""

    levels: Levels | None = None
    """For images of more than 8 bits. Without it, each is scaled by its own values."""
    background: str = "white"
    """What shows through transparent parts."""
    bands: tuple[int, ...] | None = None
    """From 1, as GDAL and ImageJ count them."""
    page: int | None = None
    """From 1."""
    per_image: bool = False
    """Whether files are taken as Pillow opens them, and each scaled by the bits that it uses."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """An option that is missing or None was left open, and no image of the data set needed it."""
        levels, bands = list(options.get("levels") or ()), options.get("bands")
        per_image = levels == [PER_IMAGE]
        numbers = [level for level in levels if type(level) in (int, float) and math.isfinite(level)]
        if levels and not per_image and not (len(levels) == len(numbers) == 2 and numbers[0] < numbers[1]):
            raise InputError(
                f"data.levels={levels} is not valid. Give the values of black and white, as [0,4095], or {PER_IMAGE}."
            )
        if bands is not None and not 1 <= len(bands) <= 3:
            raise InputError(f"data.bands={list(bands)} is not valid. Give one to three bands, as [3,2,1].")
        if per_image and (bands or options.get("page")):
            raise InputError(f"data.levels={PER_IMAGE} cannot choose bands or a page. Give data.levels=[LOW,HIGH].")
        return cls(
            levels=(numbers[0], numbers[1]) if numbers else None,
            background=options.get("background") or "white",
            bands=tuple(bands) if bands else None,
            page=options.get("page"),
            per_image=per_image,
        )

    def to_8_bits(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Pixels without data become black."""
        if values.dtype == np.uint8:
            return values
        low, high = (0, _bits_used(values)) if self.per_image else self.levels or common_levels([value_range(values)])
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (values.astype(np.result_type(values, np.float32) if low else np.float32) - low) * (
                255 / (high - low)
            )
        return np.asarray(np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)), np.uint8)


def _bits_used(values: NDArray[Any]) -> float:
    """The smallest usual range that holds the values: 0–1 floats, or 8, 12 or 16 bits."""
    brightest = float(np.nan_to_num(values.astype(np.float32)).max())
    ranges = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    return next((top for top in ranges if brightest <= top), brightest)


def _without_outliers(lows: NDArray[Any], highs: NDArray[Any], spared: int) -> Levels:
    """The least and the greatest, unless the `spared` outermost lie further out than all the rest spans."""
    least, most = float(lows.min()), float(highs.max())
    low, high = float(np.partition(lows, spared)[spared]), float(np.partition(highs, -1 - spared)[-1 - spared])
    if high <= low:
        return least, most
    return least if low - least <= high - low else low, most if most - high <= high - low else high


def value_range(values: NDArray[Any]) -> Levels | None:
    """Of one image, without its no-data values and hot pixels. None if it has no data."""
    step = math.isqrt(values.size // _MOST_SAMPLED) + 1
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[(np.abs(sample) < _HUGE) & ~np.isin(sample, _NO_DATA)]
    return _without_outliers(sample, sample, (len(sample) + 900) // 1000) if len(sample) else None


def common_levels(ranges: Sequence[Levels | None]) -> Levels:
    """One scale for images with these ranges: a usual one where they fill most of it, and else their own."""
    lows, highs = np.array([one for one in ranges if one] or [(0, 1)], np.float64).T
    low, high = _without_outliers(lows, highs, len(lows) // 100)
    if high > 0 and (0 <= low <= high / 2 or low == high):
        return 0, next((top for top in (1, 255, 1023, 4095, 16383, 65535) if top / 2 < high <= top), high)
    return low, high if high > low else low + 1


def tone(rgba: NDArray[np.uint8]) -> str:
    """Of (height, width, 4) pixels: "light" or "dark" if white or black would hide most of what shows, or "mid"."""
    shown = rgba[rgba[..., 3] > rgba[..., 3].max() // 2][:, :3]
    if 2 * (shown.min(1, initial=255) > 215).sum() > len(shown):
        return "light"
    return "dark" if 2 * (shown.max(1, initial=0) < 40).sum() > len(shown) else "mid"


def common_background(tones: Sequence[str]) -> str:
    """The first of white, black and grey that hides no more than the odd image."""
    light, dark = (50 * tones.count(one) > len(tones) for one in ("light", "dark"))
    return "grey" if light and dark else "black" if light else "white"
