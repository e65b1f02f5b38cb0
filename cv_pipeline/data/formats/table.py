"""A CSV or TSV table with a row for each image and its class, or for each box."""

import re
from collections import defaultdict
from typing import NamedTuple

from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.names import split_in_words, split_named, stem
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.tables import IMAGE_HEADERS, SPLIT_HEADERS, Table, plain, read_table
from cv_pipeline.data.tree import Tree
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import Entry, Reading
from cv_pipeline.targets import Boxes, Label, Target

_LABEL_HEADERS = (
    "classname",
    "labelname",
    "label",
    "class",
    "category",
    "labels",
    "target",
    "species",
    "breed",
    "diagnosis",
    "classid",
)
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_CORNER_AND_SIZE = (
    ("x", "y", "w", "h"), ("x", "y", "width", "height"), ("xmin", "ymin", "w", "h"), ("left", "top", "width", "height"),
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
)  # fmt: skip
_CENTRE_AND_SIZE = (("xcenter", "ycenter", "width", "height"), ("xcenter", "ycenter", "w", "h"), ("cx", "cy", "w", "h"))
_CENTRE = re.compile(r"cent(er|re)|mid|^(cx|xc)$")
_SHAPE_WORDS = frozenset(
    {
        "bbox",
        "box",
        "boxes",
        "xmin",
        "x0",
        "x1",
        "xcenter",
        "cx",
        "bboxx",
        "encodedpixels",
        "rle",
        "geometry",
        "polygon",
        "segmentation",
    }
)
_NO_VALUE = ("NaN", "#N/A")


class _Layout(NamedTuple):
    table: Table
    image: int
    label: int
    box: list[int] | None


def _layout(tree: Tree, name: str, options: DataOptions) -> _Layout | str:
    """Gives the reason instead, if the file is no table of labels that can be read."""
    named = options.columns
    table = read_table(tree.root / name, named.get("image", IMAGE_HEADERS))
    if table is None or "submission" in stem(name).lower():
        return "no header names an image column and another. Name it with data.columns.image=."
    image, label = table.column(named.get("image", IMAGE_HEADERS)), table.column(named.get("label", _LABEL_HEADERS))
    if image is None or label is None:
        return f"none of its columns ({some(table.header, 12)}) is the class. Name one with data.columns.label=."
    for headers in [named["box"]] if "box" in named else (*_CORNERS, *_CORNER_AND_SIZE, *_CENTRE_AND_SIZE):
        if len(box := [column for header in headers if (column := table.column([header])) is not None]) == 4:
            return _Layout(table, image, label, box)
    if "box" in named or (_SHAPE_WORDS & set(map(plain, table.header)) and "label" not in named):
        return (
            f"its columns ({some(table.header, 12)}) seem to hold shapes. A box needs four columns of one number each, "
            "named with data.columns.box=[x0,y0,x1,y1]. To classify whole images, give data.columns.label=."
        )
    return _Layout(table, image, label, None)


def why_not(tree: Tree, options: DataOptions) -> str | None:
    """What keeps the first table from being read as labels."""
    reasons = ((name, _layout(tree, name, options)) for name in tree.with_suffix(".csv", ".tsv"))
    return next((f"In {name}, {reason}" for name, reason in reasons if isinstance(reason, str)), None)


def _layouts(tree: Tree, options: DataOptions) -> dict[str, _Layout]:
    return {
        name: layout
        for name in tree.with_suffix(".csv", ".tsv")
        if isinstance(layout := _layout(tree, name, options), _Layout)
    }


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    return sorted({"detection" if layout.box else "classification" for layout in _layouts(tree, options).values()})


def _corners(cells: list[str], layout: _Layout, place: str) -> list[float] | None:
    """None for the row of an image without objects."""
    assert layout.box is not None
    texts = [cells[column] for column in layout.box]
    if not any(texts):
        return None
    # Where commas do not part the cells, they mark decimals; but 1,234 could be either.
    if layout.table.delimiter != "," and not any(
        len(text.partition(",")[2]) == 3 and text[:2] != "0," for text in texts
    ):
        texts = [text.replace(",", ".") for text in texts]
    try:
        x, y, third, fourth = map(float, texts)
    except ValueError:
        raise InputError(f"{place}: {some(texts)} is not four plain numbers. Write them like 1234.5.") from None
    first_header, _, third_header, _ = (plain(layout.table.header[column]) for column in layout.box)
    if _CENTRE.search(first_header):
        return [x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2]
    return [x, y, x + third, y + fourth] if third_header.endswith(("w", "width")) else [x, y, third, fourth]


def _add_table(reading: Reading, index_of: dict[str, int], tree: Tree, name: str, layout: _Layout) -> None:
    table, file_split = layout.table, tree.split_of(name) or split_in_words(stem(name))
    split_column = table.column(SPLIT_HEADERS)
    if split_column is not None and not any(split_named(cells[split_column]) for _, cells in table.rows()):
        # A column such as `dataset` that says where the images came from.
        split_column = split_column if plain(table.header[split_column]) == "split" else None
    rows: dict[tuple[str, str | None], list[tuple[str, list[float] | None]]] = defaultdict(list)
    for place, cells in table.rows():
        written = "" if split_column is None else cells[split_column]
        if written and not split_named(written):
            raise InputError(f"{place}: the split {written!r} is not train, val or test.")
        split, label = split_named(written) or file_split, cells[layout.label]
        label = "" if label in _NO_VALUE else label
        corners = _corners(cells, layout, place) if layout.box else None
        if (image := tree.find_image(cells[layout.image], name, split)) is None:
            reading.problems.append(orphan(name, cells[layout.image]))
        elif corners and not label:
            raise InputError(f"{place}: the box has no class. Fill it in, or remove the row.")
        elif label or layout.box:
            rows[image, split or tree.split_of(image)].append((label, corners))

    in_fractions = all(max(corners) <= 1.01 for found in rows.values() for _, corners in found if corners)
    for (image, split), found in rows.items():
        target: Target
        if layout.box:
            boxes = [(corners, index_of.setdefault(label, len(index_of)), False) for label, corners in found if corners]
            target = Boxes.labelled(boxes, (1, 1) if in_fractions else None)
        elif len(labels := sorted({label for label, _ in found})) == 1:
            target = Label(index_of.setdefault(labels[0], len(index_of)))
        else:
            raise InputError(
                f"{table.path} gives {image} several classes ({some(labels)}). Keep one row for each image."
            )
        reading.entries.append(Entry(image, target, split, name))


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading, index_of = Reading([]), dict[str, int]()
    for name, layout in _layouts(tree, options).items():
        if bool(layout.box) == (task == "detection"):
            _add_table(reading, index_of, tree, name, layout)
    reading.classes = list(index_of)
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading.with_classes(sorted(reading.classes))
