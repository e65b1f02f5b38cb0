"""DOTA: a text file for each image, with rows of four corners in pixels, a class name and `difficult`."""

import re

import numpy as np

from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.names import stem
from cv_pipeline.data.formats.sheets import Sheet, read_sheets
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_start, read_text
from cv_pipeline.records import Reading

_CORNERS = r"((?:[-+]?\d+\.?\d*(?:e[-+]?\d+)?[ \t]+){8})"
_ROW = re.compile(_CORNERS + r"(\S.*?)(?:\s+([012]))?")
_NAMED_ROW = re.compile(rf"^[ \t]*{_CORNERS}[^-+.\d\s#]", re.MULTILINE)
_HEADER = re.compile(r"['\"]?(imagesource|gsd|acquisition)")
_PROBES = 20


def label_files(tree: Tree) -> list[str]:
    def find() -> list[str]:
        names = tree.with_suffix(".txt")
        probes = (name for name in names[:: len(names) // _PROBES + 1] if tree.images_with_stem(stem(name)))
        if not any(_NAMED_ROW.search(read_start(tree.root / name)) for name in probes):
            return []
        return [name for name in names if tree.images_with_stem(stem(name)) or "labeltxt" in name.lower()]

    return tree.once("dota", find)


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    tree.claim(files := label_files(tree))
    asked = [options.task] if options.task in ("segmentation", "instance_segmentation") else []
    return ["detection", "rotated_detection", *asked] if files else []


def _sheet(tree: Tree, name: str) -> Sheet:
    shapes = []
    for number, line in enumerate(map(str.strip, read_text(tree.root / name).splitlines()), 1):
        if row := _ROW.fullmatch(line):
            corners = np.array(row[1].split(), np.float64).reshape(4, 2)
            is_difficult, numbers = row[3] in ("1", "2"), f"[{row[1].strip()}]"
            shapes.append(
                Drawn(row[2], "box", [corners], ignored=is_difficult, place=f"line {number}", numbers=numbers)
            )
        elif line and not _HEADER.match(line):
            raise InputError(f"{tree.root / name}, line {number}: expected `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`.")
    return Sheet([f"{stem(name)}.jpg"], name, tree.split_of(name), None, shapes)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    return read_sheets(tree, [_sheet(tree, name) for name in label_files(tree)], task)
