"""Applying the `correction` column of a `suspects.csv` to the labels as they were read. No file is changed."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from cv_pipeline.console import counted
from cv_pipeline.data.formats.names import PathEndings
from cv_pipeline.data.formats.spreadsheets import IMAGE_HEADERS, parse_number, read_table
from cv_pipeline.errors import InputError, some
from cv_pipeline.ops.boxes import iou
from cv_pipeline.records import Correction, Dataset
from cv_pipeline.targets import Anomaly, Instances, Label, Mask, Tags, Target

ACCEPT, REMOVE, IGNORE, KEEP = "accept", "remove", "ignore", "keep"
_CORNERS = ("x0", "y0", "x1", "y1")
_LEAST_IOU, _SAME_BOX = 0.2, 0.85
_WORDS = {
    Label: (ACCEPT, KEEP),
    Anomaly: (ACCEPT, KEEP),
    Tags: (ACCEPT, REMOVE, KEEP),
    Instances: (ACCEPT, REMOVE, IGNORE, KEEP),
    Mask: (IGNORE, KEEP),
}


def _class(text: str, dataset: Dataset) -> str | None:
    """A spreadsheet may have changed a name's case or spaces, or turned 007 into 7."""

    def plain(name: str) -> str:
        return name.lstrip("0") if name.isdecimal() else unicodedata.normalize("NFKC", name).casefold()

    found = [text] if text in dataset.classes else [name for name in dataset.classes if plain(name) == plain(text)]
    return found[0] if len(found) == 1 and text else None


def _read(path: Path, dataset: Dataset) -> tuple[list[tuple[str, Correction]], list[str]]:
    """The rows that are filled in, each with its place in the file; and a remark on each whose image is gone."""
    table = read_table(path)
    if table is None or table.column(["correction"]) is None:
        raise InputError(f"data.corrections={path} needs the columns `image` and `correction`, as a suspects.csv has.")
    if dataset.kind not in (Label, Anomaly) and table.column(["label"]) is None:
        raise InputError(f"data.corrections={path} needs the column `label` too, to tell a change from an addition.")
    columns = [
        table.column(names) for names in (IMAGE_HEADERS, ["correction"], ["label"], ["prediction"], *zip(_CORNERS))
    ]
    names, words, rows = (
        PathEndings(dataset.root, [one.name for one in dataset.everything]),
        _WORDS.get(dataset.kind, ()),
        [],
    )
    gone = []
    for place, cells in table.rows():
        image, text, *classes, x0, y0, x1, y1 = ("" if column is None else cells[column] for column in columns)
        if not text:
            continue
        if (name := names.find(image, place)) is None:
            gone.append(f"{place}: the data set has no image {image}")
            continue
        label, prediction = (_class(one, dataset) for one in classes)
        if unknown := [one for one in classes if one and not _class(one, dataset)]:
            raise InputError(
                f"{place}: {unknown[0]!r} is not among the classes, which are {some(dataset.classes, 30)}."
            )
        may_be_class = dataset.kind in (Label, Tags, Instances, Anomaly)
        correction = (may_be_class and _class(text, dataset)) or text.casefold()
        if correction not in (*words, *dataset.classes * may_be_class):
            choices = ", ".join(words) + f", or a class: {some(dataset.classes, 30)}" * may_be_class
            fault = (
                f"does not apply to {dataset.task}" if correction in (ACCEPT, REMOVE, IGNORE) else "is not understood"
            )
            raise InputError(f"{place}: the correction {text!r} {fault}. Write {choices or 'none'}.")
        box = tuple(parse_number(one, place) for one in (x0, y0, x1, y1)) if x0 or y0 or x1 or y1 else None
        rows.append((place, Correction(name, label, prediction, box, correction)))
    if gone and not rows:
        raise InputError(f"{gone[0]}. Mend or delete the row.")
    return rows, gone


def _corrected_objects(objects: Instances, row: Correction, old: int | None, new: int | None) -> Instances | None:
    if row.box is None or row.box[0] >= row.box[2] or row.box[1] >= row.box[3]:
        raise ValueError("a box's correction needs its x0, y0, x1 and y1")
    overlaps, box = iou(np.array(row.box), objects.xyxy), np.array([row.box])
    is_moved = old == new and row.correction == ACCEPT
    if objects.fields and (old is None or is_moved):
        raise ValueError("a box alone cannot give a mask, points or an angle. Draw this object in your labelling tool")
    if (old is None or is_moved) and (overlaps[objects.labels == new] >= _SAME_BOX).any():
        return objects
    if old is None:
        added = Instances(box, np.array([new]), np.array([row.correction == IGNORE]))
        return objects if new is None else Instances.concatenate([objects, added])
    if (overlaps := overlaps * (objects.labels == old)).max(initial=0) < _LEAST_IOU:
        return None
    is_it = np.arange(len(objects)) == overlaps.argmax()
    if row.correction == IGNORE:
        return replace(objects, ignored=objects.ignored | is_it)
    if new is None:
        return objects[~is_it]
    return replace(
        objects,
        xyxy=np.where(is_it[:, None] & is_moved, box, objects.xyxy),
        labels=np.where(is_it, new, objects.labels),
    )


def _corrected(target: Target, row: Correction, classes: list[str]) -> Target | None:
    """None where the label that the row is about is not there."""
    name = (
        row.correction
        if row.correction in classes
        else {ACCEPT: row.prediction, IGNORE: row.label or row.prediction}.get(row.correction)
    )
    old, new = (None if one is None else classes.index(one) for one in (row.label, name))
    if isinstance(target, Instances):
        return _corrected_objects(target, row, old, new)
    if isinstance(target, Anomaly):
        return target if new in (None, target.is_bad) else Anomaly.labelled(target.size, classes[1:] if new else ())
    if isinstance(target, Mask):
        # A table cannot redraw a mask, but it can make the doubted class void.
        return target.renumbered(np.array([-1 if old in (None, i) else i for i in range(len(classes))]), len(classes))
    if isinstance(target, Tags):
        numbers = np.arange(len(classes))
        return Tags(target.present & (numbers != old) | (numbers == new))
    assert isinstance(target, Label)
    if new is None:
        raise ValueError("there is no prediction to accept. Write the class")
    return Label(new) if old in (None, target.index) else None


def with_corrections(dataset: Dataset, path: Path) -> Dataset:
    """After the splits are drawn, so that none changes. A row may correct what another has made, in any order."""
    (rows, gone), targets = _read(path, dataset), {one.name: one.target for one in dataset.everything}
    pending = [(place, row) for place, row in rows if row.correction != KEEP or KEEP in dataset.classes]
    while pending:
        left = []
        for place, row in pending:
            try:
                target = _corrected(targets[row.image], row, dataset.classes)
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None
            if target is None:
                left.append((place, row))
            else:
                targets[row.image] = target
        if len(left) == len(pending):
            break
        pending = left
    samples = [
        one
        if targets[one.name].digest() == one.target.digest()
        else one._replace(target=targets[one.name], original=one.target)
        for one in dataset.samples
    ]
    stale = [*gone, *(f"{place} is about a label that {row.image} no longer has" for place, row in pending)]
    remarks = [f"{counted(len(stale), 'correction')} passed over. {one}" for one in stale[:1]]
    remarks += [f"{path} has nothing in its column `correction`"] * (not rows)
    return replace(dataset, samples=samples, corrections=[row for _, row in rows], remarks=[*dataset.remarks, *remarks])
