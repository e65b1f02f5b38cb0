"""WIDER FACE: a text file for each split, with an image's path, its number of faces, and a row for each face."""

import re
from collections import deque

from cv_pipeline.data.formats.common import shared_text_files
from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.names import split_in_words, stem
from cv_pipeline.data.formats.sheets import Sheet, read_sheets
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_text
from cv_pipeline.records import Reading
from cv_pipeline.targets.regions import box_outline

_START = re.compile(r"\s*[^\n]+\.[a-zA-Z]{3,4}\s*\n\s*\d+\s*\n")
# x, y, width, height; then blur, expression, illumination, invalid, occlusion and pose. Datumaro may add a class.
_ROW = re.compile(r"((?:-?\d+(?:\.\d+)?\s+){4})((?:\d\s+){6})?([^\d\s].*)?")
_INVALID = 3


def _files(tree: Tree) -> list[str]:
    return [name for name, start in shared_text_files(tree).items() if _START.match(start)]


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    tree.claim(files := _files(tree))
    return ["detection"] if files else []


def _sheets(tree: Tree, name: str) -> list[Sheet]:
    numbered = enumerate(map(str.strip, read_text(tree.root / name).splitlines()), 1)
    lines, sheets = deque((number, line) for number, line in numbered if line), []
    split = tree.given_splits.get(name) or split_in_words(stem(name)) or tree.split_of(name)
    while lines:
        number, image = lines.popleft()
        count, shapes = lines.popleft()[1] if lines else "", []
        while lines and (row := _ROW.fullmatch(lines[0][1] + " ")):
            place, numbers = f"line {lines.popleft()[0]}", f"[{row[1].strip()}]"
            x, y, width, height = map(float, row[1].split())
            is_invalid = bool(row[2]) and row[2].split()[_INVALID] == "1"
            outline = box_outline((x, y, x + width, y + height))
            label = (row[3] or "face").strip()
            shapes.append(Drawn(label, "box", [outline], is_box=True, ignored=is_invalid, place=place, numbers=numbers))
        # An image without faces has one row of zeros.
        if count != str(len(shapes)) and (count, len(shapes)) != ("0", 1):
            raise InputError(
                f"{tree.root / name}, line {number}: {image} must be followed by its number of faces, and by that "
                f"many rows of `x y width height`. It has {count!r} and {len(shapes)} rows."
            )
        sheets.append(Sheet([image], name, split, None, shapes[: int(count)]))
    return sheets


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    sheets = [sheet for name in _files(tree) for sheet in _sheets(tree, name)]
    return read_sheets(tree, sheets, task)
