"""Open Images: tables of boxes or of whole-image labels, whose classes are codes that another table names."""

import re
from collections import defaultdict

from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.names import split_in_words, stem
from cv_pipeline.data.formats.sheets import Sheet, read_sheets
from cv_pipeline.data.formats.spreadsheets import Table, parse_number, plain, read_table, rows_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_start, read_text
from cv_pipeline.records import Reading
from cv_pipeline.targets.regions import box_outline

_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_CODE = re.compile(r"/[mg]/\w+")


def label_files(tree: Tree) -> dict[str, bool]:
    """Each table of labels, and whether it has boxes. Those of masks and of relations are left alone."""

    def find() -> dict[str, bool]:
        found = {}
        for name in tree.with_suffix(".csv"):
            start = read_start(tree.root / name)
            header = set(map(plain, re.split("[,;\t|\n]", start)))
            is_ours = {"imageid", "labelname"} <= header and "maskpath" not in header
            if is_ours and ("isgroupof" in header or _CODE.search(start)):
                found[name] = "xmin" in header
        return found

    return tree.once("open images", find)


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    files = {} if options.columns else label_files(tree)
    tree.claim(files)
    return sorted({"detection" if has_boxes else "multilabel" for has_boxes in files.values()})


def _class_names(tree: Tree) -> dict[str, str]:
    """From the tables that have a code and a name in each row, with a header or without."""
    names: dict[str, str] = {}
    for name in tree.with_suffix(".csv"):
        start = read_start(path := tree.root / name)
        if _CODE.search(start) and "imageid" not in plain(start):
            tree.claim([name])
            for _, cells in rows_of(path, read_text(path), max(",;\t|", key=start.count)):
                code = next(filter(_CODE.fullmatch, cells), None)
                if code and (words := [cell for cell in cells if cell and cell != code]):
                    names[code] = words[-1]
    return names


def _sheets(tree: Tree, name: str, table: Table, names: dict[str, str]) -> tuple[list[Sheet], int]:
    """Also how many images the table labels that are not there."""
    image, label, confidence, crowd = (
        table.column([one]) for one in ("ImageID", "LabelName", "Confidence", "IsGroupOf")
    )
    box = [column for header in _CORNERS if (column := table.column([header])) is not None]
    assert image is not None and label is not None
    in_pixels = False
    shapes, tags, absent = defaultdict[str, list[Drawn]](list), defaultdict[str, list[str]](list), set()
    for place, cells in table.rows():
        if not tree.images_named(written := cells[image]):
            absent.add(written)
            continue
        if not (code := cells[label]) or (names and _CODE.fullmatch(code) and code not in names):
            raise InputError(f"{place}: the class {code!r} has no name. Add it to the class descriptions.")
        its_shapes, its_tags = shapes[written], tags[written]
        # A confidence of 0 says that the class is absent.
        if confidence is not None and cells[confidence] and parse_number(cells[confidence], place) < 0.5:
            continue
        if len(box) == 4:
            outline = box_outline(parse_number(cells[column], place) for column in box)
            in_pixels |= bool(outline.max() > 1.01)
            is_crowd = crowd is not None and cells[crowd].lower() in ("1", "1.0", "true")
            drawn = Drawn(names.get(code, code), "box", [outline], is_box=True, ignored=is_crowd)
            its_shapes.append(drawn._replace(place=table.line_of(place), numbers=table.listed(cells, box)))
        else:
            its_tags.append(names.get(code, code))
    split, frame = tree.split_of(name) or split_in_words(stem(name)), None if in_pixels else (1, 1)
    return [Sheet([written], name, split, frame, shapes[written], tags[written]) for written in shapes], len(absent)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    names, sheets, absent = _class_names(tree), list[Sheet](), 0
    for name, has_boxes in label_files(tree).items():
        if has_boxes == (task == "detection") and (table := read_table(tree.root / name)):
            found, count = _sheets(tree, name, table, names)
            sheets, absent = [*sheets, *found], absent + count
    reading = read_sheets(tree, sheets, task)
    reading.notes += ["no table of class descriptions names the class codes"] * (not names)
    # The tables come whole, and most people download only some of the images.
    reading.notes += [f"the rows of {absent:,} images that are not there are passed over"] * bool(absent)
    return reading
