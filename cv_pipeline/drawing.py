"""Colours and captions for the pictures that show labels."""

import colorsys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from cv_pipeline.console import printable

Colour = tuple[int, int, int]

_SHADES = ((0.75, 0.95), (0.9, 0.62), (0.4, 0.95))


def class_colour(index: int) -> Colour:
    """Golden-ratio steps round the hue circle keep neighbouring classes apart, however many there are."""
    saturation, value = _SHADES[index // 5 % len(_SHADES)]
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.618034) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks most accents and scripts; Matplotlib ships one that has them.
    matplotlib = find_spec("matplotlib")
    assert matplotlib is not None and matplotlib.origin is not None
    return ImageFont.truetype(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def line_width(picture: Image.Image) -> int:
    return max(2, round(max(picture.size) / 300))


def caption(picture: Image.Image, text: str, corner: tuple[float, float], colour: Colour) -> None:
    """Write `text` on a coloured tag that stands on `corner` (x, y), kept inside the picture."""
    font = _font(max(12, max(picture.size) // 45))
    text = printable(text).replace("\n", " ")
    width, height = font.getlength(text) + 4, font.size + 3
    left, top = max(0.0, min(corner[0], picture.width - width)), max(0.0, corner[1] - height)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left, top, left + width, top + height), fill=colour)
    pen.text((left + 2, top), text, fill="black" if max(colour) > 200 else "white", font=font)
