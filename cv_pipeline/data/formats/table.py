"""A CSV or TSV table with a row for each image and its class, or for each box."""

from collections import defaultdict
from typing import NamedTuple

from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.tables import IMAGE_HEADERS, SPLIT_HEADERS, Table, plain, read_table
from cv_pipeline.data.tree import Tree, split_in_words, split_named, stem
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
_BOX_WORDS = frozenset({"bbox", "box", "x", "xmin", "x0", "x1", "left", "xcenter", "cx", "bboxx"})
_SIZE_WORDS = ("w", "width")


class _Layout(NamedTuple):
    table: Table
    image: int
    label: int
    box: list[int] | None
    box_has_size: bool


def _layout(tree: Tree, name: str, options: DataOptions) -> _Layout | None:
    named = options.columns
    table = read_table(tree.root / name, named.get("image", IMAGE_HEADERS))
    if table is None or "submission" in stem(name).lower():
        return None
    image, label = table.column(named.get("image", IMAGE_HEADERS)), table.column(named.get("label", _LABEL_HEADERS))
    if image is None or label is None:
        return None
    for headers in [named["box"]] if "box" in named else (*_CORNERS, *_CORNER_AND_SIZE):
        if len(box := [column for header in headers if (column := table.column([header])) is not None]) == 4:
            return _Layout(table, image, label, box, plain(headers[2]).endswith(_SIZE_WORDS))
    if "box" in named or (_BOX_WORDS & set(map(plain, table.header)) and "label" not in named):
        raise InputError(
            f"{table.path} seems to hold boxes, but its columns ({some(table.header, 12)}) are not understood. "
            "Name four "
            "with data.columns.box=[x0,y0,x1,y1], or the class of whole images with data.columns.label=."
        )
    return _Layout(table, image, label, None, False)


def _layouts(tree: Tree, options: DataOptions) -> dict[str, _Layout]:
    return {name: layout for name in tree.with_suffix(".csv", ".tsv") if (layout := _layout(tree, name, options))}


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
    return [x, y, x + third, y + fourth] if layout.box_has_size else [x, y, third, fourth]


def _add_table(reading: Reading, index_of: dict[str, int], tree: Tree, name: str, layout: _Layout) -> None:
    table, file_split = layout.table, tree.split_of(name) or split_in_words(stem(name))
    split_column = table.column(SPLIT_HEADERS)
    rows: dict[tuple[str, str | None], list[tuple[str, list[float] | None]]] = defaultdict(list)
    for place, cells in table.rows():
        written = "" if split_column is None else cells[split_column]
        if written and not split_named(written):
            raise InputError(f"{place}: the split {written!r} is not train, val or test.")
        split, label = split_named(written) or file_split, cells[layout.label]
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
