"""DeepLabCut's CSV, which Lightning Pose uses too: rows of headers, then an image and its points in each row."""

import re
from collections import defaultdict
from itertools import dropwhile, takewhile

from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.names import folders, split_in_words, stem
from cv_pipeline.data.formats.objects import NO_BOX, Points, skeleton_of, with_points
from cv_pipeline.data.formats.spreadsheets import parse_number, rows_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_start, read_text
from cv_pipeline.records import Entry, Reading
from cv_pipeline.targets import Instances
from cv_pipeline.targets.keypoints import VISIBLE

_START = re.compile(r'(?:\A|\n(?=.*\n\W*(?:individuals|bodyparts)))\W*scorer"?\s*([,;\t])', re.IGNORECASE)
"""The first header, and its delimiter. A title may stand above it."""
_HEADERS = ("scorer", "individuals", "bodyparts", "coords")
_UNIQUE = "single"
"""The individual that holds the points of which an image has only one, such as the corners of an arena."""
_CLASS = "animal"

_Row = tuple[str, int, dict[str, Points]]
"""An image's path, its line, and each individual's points."""


def _tables(tree: Tree) -> dict[str, bool]:
    """Each one, and whether it holds labels. Predictions have a likelihood, and a training set repeats the labels."""

    def find() -> dict[str, bool]:
        names = (name for name in tree.with_suffix(".csv") if _START.search(read_start(tree.root / name)))
        return {
            name: "training-datasets/" not in name and "likelihood" not in read_start(tree.root / name, 2**18)
            for name in names
        }

    return tree.once("deeplabcut", find)


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    tables = _tables(tree)
    tree.claim([*tables, *(name.rpartition(".")[0] + ".h5" for name in tables)])
    return ["keypoints"] * any(tables.values())


def _read_table(tree: Tree, name: str) -> tuple[list[str], list[_Row]]:
    """The points' names, and the rows."""
    path, text = tree.root / name, read_text(tree.root / name)
    start = _START.search(text)
    lines = [(line, cells) for line, cells in rows_of(path, text, start[1] if start else ",") if any(cells)]
    lines = list(dropwhile(lambda row: row[1][0].lower() not in _HEADERS, lines))
    headers = {cells[0].lower(): cells for _, cells in takewhile(lambda row: row[1][0].lower() in _HEADERS, lines)}
    coords, parts = [cell.lower() for cell in headers.get("coords", ())], headers.get("bodyparts", [])
    xs = [column for column, cell in enumerate(coords) if cell == "x"]
    is_paired = [x + 1 for x in xs] == [column for column, cell in enumerate(coords) if cell == "y"]
    if not (xs and is_paired and all(x < len(parts) and parts[x] for x in xs)):
        raise InputError(f"{path} needs a row `bodyparts` with each point's name, and a row `coords` with its x and y.")
    owners = dict(enumerate(headers.get("individuals", ())))
    if len({(owners.get(x), parts[x]) for x in xs}) < len(xs):
        raise InputError(f"{path} has two points of one name. Rename one in its row `bodyparts`.")
    rows: list[_Row] = []
    width = 1 + max(column for cells in headers.values() for column, cell in enumerate(cells) if cell)
    for line, cells in lines[len(headers) :]:
        place, individuals = f"{path}, line {line}", defaultdict[str, dict[str, list[float]]](dict)
        if any(cells[width:]):
            raise InputError(f"{place} has more cells than the headers. Are its decimals written with commas?")
        for x in xs:
            written = [cell for cell in cells[x : x + 2] if cell.lower() not in ("", "nan")]
            if len(written) == 1:
                raise InputError(f"{place}: “{parts[x]}” has only one of x and y. Give both, or neither.")
            if written:
                individuals[owners.get(x, "")][parts[x]] = [*(parse_number(cell, place) for cell in written), VISIBLE]
        # Later versions spread the path over three cells.
        rows.append(("/".join(filter(None, cells[: xs[0]])), line, dict(individuals)))
    return list(dict.fromkeys(parts[x] for x in xs)), rows


def _image(tree: Tree, written: str, table: str, split: str | None) -> str | None:
    """Every video's frames have the same names, so one in another video's folder is not it."""
    *_, video, _ = ("", *written.replace("\\", "/").split("/"))
    if video and folders(table)[-1:] == [video]:
        return next((name for name in tree.images_named(written) if folders(name) == folders(table)), None)
    return tree.find_image(written, table, split)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    tables = {name: _read_table(tree, name) for name, has_labels in _tables(tree).items() if has_labels}
    individuals = {one for _, rows in tables.values() for *_, found in rows for one in found}
    names = dict.fromkeys(point for points, _ in tables.values() for point in points)
    skeleton, reading = skeleton_of(list(names), is_single=len(individuals) == 1), Reading([_CLASS])
    reading.classes += [_UNIQUE] * (_UNIQUE in individuals)
    for name, (_, rows) in tables.items():
        split = tree.split_of(name) or split_in_words(stem(name))
        for written, line, found in rows:
            if (image := _image(tree, written, name, split)) is None:
                reading.problems.append(orphan(name, written))
            elif found:
                places = [f"line {line}: the object {one}".strip() for one in found]
                boxes = Instances.labelled([(NO_BOX, int(one == _UNIQUE), False) for one in found], written=places)
                target = with_points(boxes, skeleton, list(found.values()))
                reading.entries.append(Entry(image, target, split or tree.split_of(image), name))
    # Its pictures of the labels lie in folders such as `video_labeled`.
    account_for_unlabelled(reading, (name for name in tree.images if "_labeled/" not in name), tree.split_of)
    return reading
