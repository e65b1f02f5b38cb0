"""Colours, outlines and tags for the pictures that show labels."""

import colorsys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from cv_pipeline.arrays import Floats
from cv_pipeline.console import printable
from cv_pipeline.ops.boxes import area, corners, shared_area

Colour = tuple[int, int, int]

GREY, GREEN, RED = (160, 160, 160), (34, 211, 138), (255, 61, 110)
_HEAT = {80: (0, 0, 40), 112: (60, 20, 140), 128: (220, 50, 70), 144: (255, 160, 20), 176: (255, 255, 170)}
HEAT_PALETTE = bytes(
    np.column_stack(
        [np.interp(range(256), list(_HEAT), levels) for levels in zip(*_HEAT.values(), strict=True)]
    ).astype(np.uint8)
)
"""For odds in the steps of a mask's, where 128 is even."""
_SHADES = ((0.75, 0.95), (0.9, 0.62), (0.4, 0.95))
_MOST_TAGS = 100
_CROWD, _MOST_REPEATS = 12, 2
"""Among more boxes than this, only so many tags say the same, and the colour tells the rest."""
_MOST_HIDDEN = 0.04
"""Of any object's box, by a tag."""


def class_colour(index: int) -> Colour:
    """Golden-ratio steps round the hue circle keep neighbouring classes apart, however many there are."""
    saturation, value = _SHADES[index // 5 % len(_SHADES)]
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.618034) % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks most accents and scripts; Matplotlib ships one that has them.
    matplotlib = find_spec("matplotlib")
    assert matplotlib is not None and matplotlib.origin is not None
    return ImageFont.truetype(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def class_text(name: str) -> str:
    """A class named by a number would read as a count or a score."""
    return name if any(map(str.isalpha, name)) else f"class {name}"


def line_width(picture: Image.Image) -> int:
    return max(2, round(min(max(picture.size) / 400, min(picture.size) / 50)))


def font_for(picture: Image.Image) -> ImageFont.FreeTypeFont:
    return font(max(12, min(max(picture.size) // 45, min(picture.size) // 8)))


def outline_region(picture: Image.Image, region: NDArray[np.bool_], colour: Colour) -> None:
    """`region` covers the picture at any resolution. The line lies outside it, and no speck is lost in shrinking."""
    inside = np.asarray(Image.fromarray(region.astype(np.float32)).resize(picture.size, Image.Resampling.BOX)) > 0
    marked = Image.fromarray(inside.view(np.uint8) * 255)
    grown = marked.filter(ImageFilter.BoxBlur(line_width(picture))).point(lambda level: 255 * (level > 0))
    picture.paste(colour, mask=ImageChops.subtract(grown, marked))


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _tag_size(picture: Image.Image, text: str) -> tuple[float, float]:
    return font_for(picture).getlength(one_line(text)) + 6, font_for(picture).size + 4


def tag(picture: Image.Image, text: str, corner: Sequence[float], colour: Colour) -> None:
    """Write `text` on a coloured ground whose top left is `corner`, or as much higher as keeps it in the picture."""
    (left, top), (width, height), pen = corner, _tag_size(picture, text), ImageDraw.Draw(picture)
    top = min(top, max(0, picture.height - height))
    pen.rectangle((left, top, left + width - 1, top + height - 1), fill=colour)
    is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 125
    pen.text((left + 3, top), one_line(text), fill="black" if is_light else "white", font=font_for(picture))


class Figure(NamedTuple):
    """What an object shows besides its box."""

    paths: Sequence[Floats] = ()
    """Closed (N, 2) paths, which are drawn in place of the box."""
    points: Mapping[int, Floats] = {}
    """By their numbers, which give their colours."""
    ties: Sequence[Floats] = ()
    """(2, 2) lines from points to where they should be."""


class Outline(NamedTuple):
    box: Floats
    """x0, y0, x1, y1 in the picture's pixels."""
    colour: Colour
    texts: Sequence[str] = ()
    """The first that there is room for becomes its tag."""
    dashed: bool = False
    figure: Figure = Figure()

    def moved(self, move: Callable[[Floats], Floats]) -> "Outline":
        """`move` takes (..., 2) points."""
        paths, points, ties = self.figure
        figure = Figure(
            [move(one) for one in paths], {i: move(one) for i, one in points.items()}, [move(one) for one in ties]
        )
        return self._replace(box=move(self.box.reshape(2, 2)).ravel(), figure=figure)


def place_tag(
    box: Floats, size: tuple[float, float], frame: tuple[int, int], boxes: Floats, tags: Floats
) -> Floats | None:
    """A place at the edge of `box` that covers none of the (N, 4) `tags`, and next to nothing of any of the `boxes`."""
    (x0, y0, x1, y1), (width, height) = box, size
    spots = [(x, y) for y in (y0 - height, y1) for x in (x0, x1 - width)]
    spots += [(x, y) for x in (x1, x0 - width) for y in (y0, y1 - height)]
    inside = np.clip(spots, 0, np.maximum(0, np.subtract(frame, size)))
    places = np.hstack([inside, inside + size])
    hidden = (shared_area(places[:, None], boxes) / area(boxes).clip(min=1)).max(1).round(3)
    hidden[(shared_area(places[:, None], tags) > 0).any(1)] = 1
    return places[hidden.argmin()] if hidden.min() <= _MOST_HIDDEN and width <= frame[0] else None


def _dashes(path: Floats, length: int) -> Iterator[list[float]]:
    along = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    stops = np.arange(0, along[-1] + 2 * length, length)
    points = np.column_stack([np.interp(stops, along, path[:, axis]) for axis in (0, 1)])
    yield from points[: len(points) // 2 * 2].reshape(-1, 4).tolist()


def _draw_object(pen: ImageDraw.ImageDraw, one: Outline, box: Floats, width: int) -> None:
    paths, points, ties = one.figure
    if len(paths) == 1 and not one.dashed:
        pen.polygon(paths[0].ravel().tolist(), (*one.colour, 40))
    for path in (np.vstack([path, path[:1]]) for path in paths or [corners(box)]):
        pen.line(path.ravel().tolist(), *(("black", 1) if one.dashed else (one.colour, width)))
        for dash in _dashes(path, 2 * width + 1) if one.dashed else ():
            pen.line(dash, one.colour, width)
    for tie in ties:
        pen.line(tie.ravel().tolist(), "white", max(1, width // 2))
    for number, point in points.items():
        pen.circle(point.tolist(), 2 * width + 0.5, class_colour(number), "black")


def draw_outlines(picture: Image.Image, outlines: Sequence[Outline]) -> None:
    """Earlier ones lie on top, and have the first pick of places for their tags. A tag with no room is left out."""
    pen, width, frame = ImageDraw.Draw(picture, "RGBA"), line_width(picture), np.tile(picture.size, 2)
    outlines = [one for one in outlines if (one.box[2:] > 0).all() and (one.box[:2] < picture.size).all()]
    # The line lies outside its box, and so hides nothing of a small object.
    grown = [one.box + np.array([-1, -1, 1, 1]) * width for one in outlines]
    for one, box in zip(outlines[::-1], grown[::-1], strict=True):
        _draw_object(pen, one, ((box + one.box) / 2 - 0.5).clip(width / 2, frame - 1 - width / 2), width)
    boxes, tags = np.reshape(grown, (-1, 4)).clip(0, frame), np.zeros((0, 4))
    said: Counter[str] = Counter()
    for one, box in zip(outlines[:_MOST_TAGS], boxes, strict=False):
        is_repeated = len(outlines) > _CROWD and one.texts and said[one.texts[-1]] >= _MOST_REPEATS
        for text in () if is_repeated else one.texts:
            if (place := place_tag(box, _tag_size(picture, text), picture.size, boxes, tags)) is not None:
                tag(picture, text, place[:2].tolist(), one.colour)
                tags = np.vstack([tags, place])
                said[one.texts[-1]] += 1
                break
