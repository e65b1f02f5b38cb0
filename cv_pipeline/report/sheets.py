"""Single pictures that hold their own text, for a dashboard that can show only pictures."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps

from cv_pipeline.drawing import font, one_line
from cv_pipeline.report.confusion import Confusion
from cv_pipeline.report.outcomes import Key

_TEXT, _LINE, _GAP, _CELL = 13, 17, 6, 40
_WIDTH, _LEAST_TILE, _MOST_NAME_WIDTH = 1000, 190, 200


def _shortened(text: str, width: float) -> str:
    text = one_line(text)[:120]
    while font(_TEXT).getlength(text) > width:
        text = text[:-2] + "…"
    return text


def contact_sheet(pictures: Sequence[tuple[Image.Image, Sequence[str]]], legend: Sequence[Key] = ()) -> Image.Image:
    """A grid of pictures, each with the lines of its caption below it."""
    side = max(_LEAST_TILE, *(max(picture.size) for picture, _ in pictures))
    tiles = [ImageOps.contain(picture, (side, side)) for picture, _ in pictures]
    columns = min(len(tiles), max(1, _WIDTH // side))
    height = max(tile.height for tile in tiles) + _LINE * max(len(lines) for _, lines in pictures) + _GAP
    bottom = -(-len(tiles) // columns) * height
    sheet = Image.new("RGB", (max(columns * (side + _GAP), 640 * bool(legend)), bottom + _LINE * bool(legend)), "white")
    pen = ImageDraw.Draw(sheet)
    for number, (tile, (_, lines)) in enumerate(zip(tiles, pictures, strict=True)):
        left, top = number % columns * (side + _GAP), number // columns * height
        sheet.paste(tile, (left, top))
        for row, line in enumerate(lines):
            pen.text((left, top + tile.height + row * _LINE), _shortened(line, side), "black", font(_TEXT))
    left = 0
    for key in legend:
        pen.rectangle((left, bottom + 2, left + _TEXT, bottom + _TEXT), key.colour)
        pen.text((left + _LINE, bottom), key.meaning, "black", font(_TEXT))
        left += 2 * _LINE + round(font(_TEXT).getlength(key.meaning))
    return sheet


def confusion_sheet(confusion: Confusion) -> Image.Image:
    names = [_shortened(name, _MOST_NAME_WIDTH) for name in confusion.names]
    margin = max(150, round(max(map(font(_TEXT).getlength, names))) + 2 * _GAP)
    strip = Image.new("RGB", (margin, len(names) * _CELL), "white")
    sheet = Image.new("RGB", (margin + strip.height,) * 2, "white")
    pen = ImageDraw.Draw(sheet)
    for row, name in enumerate(names):
        top = margin + row * _CELL
        pen.text((margin - _GAP, top + _CELL / 2), name, "black", font(_TEXT), "rm")
        ImageDraw.Draw(strip).text((_GAP, (row + 0.5) * _CELL), name, "black", font(_TEXT), "lm")
        for column in range(len(names)):
            left, text = margin + column * _CELL, confusion.text(row, column)
            share = 0.12 + 0.5 * confusion.strength(row, column) if text else 0.03
            colour = (37, 99, 235) if row == column or not text else (234, 88, 12)
            fill = tuple(round(255 + share * (level - 255)) for level in colour)
            pen.rectangle((left, top, left + _CELL - 2, top + _CELL - 2), fill)
            pen.text((left + _CELL / 2, top + _CELL / 2), text, "black", font(_TEXT - 2 * (len(text) > 4)), "mm")
    sheet.paste(strip.rotate(90, expand=True), (margin, 0))
    notes = ["rows: labels", "columns: predictions", *["in % of each row"] * confusion.are_pixels]
    pen.text((_GAP, _GAP), "\n".join([*notes, *["the most confused"] * (not confusion.is_whole)]), "grey", font(_TEXT))
    return sheet
