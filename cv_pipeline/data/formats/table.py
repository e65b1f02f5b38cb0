"""A CSV, TSV, JSON Lines or Parquet table with a row for each image and its labels, or for each box."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cv_pipeline.data.formats import open_images
from cv_pipeline.data.formats.common import account_for_unlabelled, as_written, orphan
from cv_pipeline.data.formats.names import split_in_words, split_named, stem, suffix
from cv_pipeline.data.formats.record_tables import read_records
from cv_pipeline.data.formats.spreadsheets import IMAGE_HEADERS, SPLIT_HEADERS, Table, parse_number, plain, read_table
from cv_pipeline.data.formats.table_labels import (
    LABEL_HEADERS,
    NO_CLASS,
    Columns,
    Meaning,
    Row,
    meanings,
    passed_over,
    read_targets,
    says_nothing,
)
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Instances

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
_SHAPE_WORDS = frozenset({
    "bbox", "box", "boxes", "xmin", "x0", "x1", "xcenter", "cx", "bboxx", "encodedpixels", "rle", "geometry", "polygon",
    "segmentation",
})  # fmt: skip
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_FIRST_ROWS = 20

Key = tuple[str, str | None]
"""An image and its split."""


class _Layout(NamedTuple):
    name: str
    table: Table
    image: int
    label: int | None
    box: list[int] | None


def _layout(tree: Tree, name: str, options: DataOptions) -> _Layout | str:
    """Gives the reason instead, if the file is no table of labels that can be read."""
    named = options.columns
    is_text = suffix(name) in _SUFFIXES[:2]
    table = (
        read_table(tree.root / name, named.get("image", IMAGE_HEADERS))
        if is_text
        else read_records(tree, name, options)
    )
    image = table and table.column(named.get("image", IMAGE_HEADERS))
    if table is None or not isinstance(image, int) or "submission" in stem(name).lower():
        return "no header names an image column and another. Name it with data.columns.image=."
    if not (first_rows := [cells for _, cells in islice(table.rows(), _FIRST_ROWS)]):
        return "there is a header and no rows. Add a row for each image."
    label = table.column(named.get("label", LABEL_HEADERS))
    if label is not None and any(cells[label].startswith(("[{", '{"')) for cells in first_rows):
        return f"the column {table.header[label]} holds JSON. Export the labels as JSON or as COCO instead."
    for headers in [named["box"]] if "box" in named else (*_CORNERS, *_CORNER_AND_SIZE, *_CENTRE_AND_SIZE):
        if len(box := [column for header in headers if (column := table.column([header])) is not None]) == 4:
            if options.task == "regression" and "label" in named:
                return _Layout(name, table, image, label, None)
            return _no_label(table, options) if label is None else _Layout(name, table, image, label, box)
    if "box" in named or (_SHAPE_WORDS & set(map(plain, table.header)) and "label" not in named):
        return (
            f"its columns ({some(table.header, 12)}) seem to hold shapes. A box needs four columns of one number each, "
            "named with data.columns.box=[x0,y0,x1,y1]. To label whole images, give data.columns.label=."
        )
    # Without a header that says so, only the images that it names show a table to be one of labels.
    if label is None and not any(tree.images_named(cells[image]) for cells in first_rows):
        return _no_label(table, options)
    return _Layout(name, table, image, label, None)


def _files(tree: Tree, options: DataOptions) -> list[str]:
    """Open Images has a reader of its own."""
    theirs = () if options.format == "table" or options.columns else open_images.label_files(tree)
    return [name for name in tree.with_suffix(*_SUFFIXES) if name not in theirs]


def _no_label(table: Table, options: DataOptions) -> str:
    if named := options.columns.get("label"):
        lacking = [header for header in named if table.column([header]) is None]
        return f"data.columns.label names {some(lacking or named)}, but the columns are {some(table.header, 12)}."
    return f"none of its columns ({some(table.header, 12)}) is the class. Name the labels with data.columns.label=."


def why_not(tree: Tree, options: DataOptions) -> str | None:
    """What keeps the first table from being read as labels."""
    for name in _files(tree, options)[:1]:
        layout = _layout(tree, name, options)
        if unasked := tree.once("whole images", lambda: _whole_images(tree, options)).meanings.get("regression"):
            return f"In {name}, {some(unasked.headers)} may be the images' own size. Add task=regression to learn it."
        return f"In {name}, {layout if isinstance(layout, str) else _no_label(layout.table, options)}"
    return None


def _every_layout(tree: Tree, options: DataOptions) -> list[_Layout]:
    every = tree.once("tables", lambda: [_layout(tree, name, options) for name in _files(tree, options)])
    return [one for one in every if isinstance(one, _Layout)]


def _layouts(tree: Tree, options: DataOptions, *, boxes: bool) -> list[_Layout]:
    found = [one for one in _every_layout(tree, options) if bool(one.box) == boxes]
    return [one for one in found if one.label is not None] or found


class _WholeImages(NamedTuple):
    """The tables without boxes, taken together so that all splits are read alike."""

    headers: dict[str, dict[str, int]]
    """For each file, the column of each header. They are spelt as in the first file that has them."""
    columns: Columns
    meanings: dict[str, Meaning]


def _whole_images(tree: Tree, options: DataOptions) -> _WholeImages:
    headers, columns, spelling, label = {}, defaultdict[str, list[str]](list), dict[str, str](), None
    for layout in _layouts(tree, options, boxes=False):
        written = layout.table.header
        if layout.label is not None and len(options.columns.get("label", ())) < 2:
            # Files may call their one label column by different names.
            label = spelling[written[layout.label].casefold()] = label or written[layout.label]
        own = {spelling.setdefault(one.casefold(), one): i for i, one in enumerate(written) if i != layout.image}
        if layout.label is None and (twice := [one for one in written if one and written.count(one) > 1]):
            raise InputError(f"{layout.table.path} has two columns called {twice[0]}. Rename one.")
        headers[layout.name] = own
        for _, cells in layout.table.rows():
            for header, column in own.items():
                columns[header].append(cells[column])
    return _WholeImages(headers, dict(columns), meanings(columns, label, options) if columns else {})


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    found = tree.once("whole images", lambda: _whole_images(tree, options)).meanings
    offered = [task for task, meaning in found.items() if meaning.likely or task == options.task]
    offered += ["detection"] if _layouts(tree, options, boxes=True) else []
    for layout in _every_layout(tree, options):
        if offered or says_nothing(one for i, one in enumerate(layout.table.header) if i != layout.image):
            tree.claim([layout.name])
    return offered


def _rows(tree: Tree, layout: _Layout, problems: list[Problem]) -> Iterator[tuple[Key, str, list[str]]]:
    """Each row whose image is there, with its place for a message."""
    table, name = layout.table, layout.name
    file_split, split_column = tree.split_of(name) or split_in_words(stem(name)), table.column(SPLIT_HEADERS)
    if split_column is not None and not any(split_named(cells[split_column]) for _, cells in table.rows()):
        # A column such as `dataset` that says where the images came from.
        split_column = split_column if plain(table.header[split_column]) == "split" else None
    for place, cells in table.rows():
        written = "" if split_column is None else cells[split_column]
        if written and not split_named(written):
            raise InputError(f"{place}: the split {written!r} is not train, val or test.")
        split = split_named(written) or file_split
        if (image := tree.find_image(cells[layout.image], name, split)) is None:
            problems.append(orphan(name, cells[layout.image]))
        else:
            yield (image, split or tree.split_of(image)), place, cells


def _corners(cells: list[str], layout: _Layout, place: str) -> list[float] | None:
    """None for the row of an image without objects."""
    assert layout.box is not None
    if not any(cells[column] for column in layout.box):
        return None
    x, y, third, fourth = (parse_number(cells[column], place) for column in layout.box)
    first_header, _, third_header, _ = (plain(layout.table.header[column]) for column in layout.box)
    if _CENTRE.search(first_header):
        return [x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2]
    return [x, y, x + third, y + fourth] if third_header.endswith(("w", "width")) else [x, y, third, fourth]


def _read_boxes(tree: Tree, options: DataOptions) -> Reading:
    reading, index_of = Reading([]), dict[str, int]()
    for layout in _layouts(tree, options, boxes=True):
        assert layout.label is not None and layout.box is not None
        table = layout.table
        boxes: dict[Key, list[tuple[list[float], int, bool]]] = {}
        written = defaultdict[Key, list[str]](list)
        for key, place, cells in _rows(tree, layout, reading.problems):
            found, label = boxes.setdefault(key, []), cells[layout.label]
            if corners := _corners(cells, layout, place):
                if label in NO_CLASS:
                    raise InputError(f"{place}: the box has no class. Fill it in, or remove the row.")
                found.append((corners, index_of.setdefault(label, len(index_of)), False))
                written[key].append(as_written(table.line_of(place), label, table.listed(cells, layout.box)))
        in_fractions = all(max(corners) <= 1.01 for found in boxes.values() for corners, *_ in found)
        reading.entries += [
            Entry(
                image,
                Instances.labelled(found, (1, 1) if in_fractions else None, written[image, split]),
                split,
                layout.name,
            )
            for (image, split), found in boxes.items()
        ]
    reading.classes = list(index_of)
    return reading.with_classes(sorted(index_of))


def _read_whole_images(tree: Tree, task: str, options: DataOptions) -> Reading:
    tables = tree.once("whole images", lambda: _whole_images(tree, options))
    meaning, problems = tables.meanings[task], list[Problem]()
    rows, files = defaultdict[Key, list[Row]](list), dict[Key, str]()
    for layout in _layouts(tree, options, boxes=False):
        own = tables.headers[layout.name]
        if lacking := [header for header in meaning.headers if header not in own]:
            if len(lacking) == len(meaning.headers):
                continue
            raise InputError(
                f"{layout.table.path} lacks the column {some(lacking)}, which another table has. "
                "Add it, or choose the columns with data.columns.label=[a,b]."
            )
        for key, place, cells in _rows(tree, layout, problems):
            rows[key].append(Row(place, {header: cells[own[header]] for header in meaning.headers}))
            files[key] = layout.name
    problems += [
        Problem("unused_column", name, f"the column {header} is not read as labels; data.columns.label= chooses them")
        for header in ([] if "label" in options.columns else passed_over(task, meaning, tables.columns))
        for name in [next(name for name, own in tables.headers.items() if header in own)]
    ]
    classes, targets = read_targets(task, meaning, tables.columns, rows)
    entries = [Entry(key[0], target, key[1], files[key]) for key, target in targets.items()]
    is_guess = not meaning.flags and all(one.label is None for one in _layouts(tree, options, boxes=False))
    return Reading(classes, entries, problems, is_guess=is_guess)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading = _read_boxes(tree, options) if task == "detection" else _read_whole_images(tree, task, options)
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading
