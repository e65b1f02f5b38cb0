"""What the readers of annotation tools share: from each image's shapes and tags to boxes, a mask or classes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cv_pipeline.data.formats.common import account_for_unlabelled, as_written, orphan
from cv_pipeline.data.formats.shapes import bounds
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Instances, Label, Tags, Target
from cv_pipeline.targets.regions import Regions, Shape, with_background

IGNORE = "__ignore__"


class Drawn(NamedTuple):
    label: str
    kind: str
    """The tool's own word, for messages."""
    shape: Shape | None
    """None for points, lines and other shapes without an inside."""
    is_box: bool = False
    """Whether it only bounds its object, and so is void in a mask."""
    group: Hashable = None
    """Shapes of one label and one group are the parts of one object."""
    ignored: bool = False
    place: str | None = None
    """In the label file. By default, its number among the image's shapes."""
    numbers: str | None = None
    """As the file has them, where those are not its bounds."""


class Sheet(NamedTuple):
    """What a label file says of one image."""

    written: Sequence[str]
    """The image's name. Of several, the first that is found counts."""
    label_file: str
    split: str | None
    frame: tuple[int, int] | None
    """The (width, height) that the coordinates refer to. (1, 1) means fractions."""
    shapes: Sequence[Drawn] = ()
    tags: Sequence[str] = ()


def tasks_of(sheets: Sequence[Sheet], options: DataOptions) -> list[str]:
    shapes = [one for sheet in sheets for one in sheet.shapes if one.shape is not None]
    tagged, several = (sum(len(set(sheet.tags)) > count for sheet in sheets) for count in (0, 1))
    allowed = {
        "detection": bool(shapes),
        "segmentation": not all(one.is_box for one in shapes),
        # The odd image with two tags may be a slip, so the task is asked for.
        "classification": 20 * several < tagged,
        "multilabel": bool(several or (tagged and options.task == "multilabel")),
    }
    return [task for task, is_allowed in allowed.items() if is_allowed]


def _boxes(sheet: Sheet, index_of: dict[str, int]) -> Instances:
    objects: dict[Hashable, tuple[list[float], int, bool]] = {}
    written: dict[Hashable, str] = {}
    for number, one in enumerate(sheet.shapes):
        if one.shape is None or one.label == IGNORE:
            continue
        corners, key = bounds(one.shape), number if one.group is None else (one.label, one.group)
        if sheet.frame == (1, 1) and isinstance(one.shape, dict):
            corners = np.divide(corners, one.shape["size"][::-1] * 2).tolist()
        if key in objects:
            corners = bounds([np.reshape([*corners, *objects[key][0]], (4, 2))])
        objects[key] = corners, index_of[one.label], one.ignored
        numbers = one.numbers or "[{:g}, {:g}, {:g}, {:g}]".format(*corners)
        written[key] = as_written(one.place or f"shape {number + 1}", one.label, numbers)
    return Instances.labelled(objects.values(), sheet.frame, list(written.values()))


def _target(tree: Tree, sheet: Sheet, task: str, index_of: dict[str, int]) -> Target | Regions | None:
    if task == "detection":
        return _boxes(sheet, index_of)
    if task == "segmentation":
        regions = [
            (-1 if one.is_box or one.label == IGNORE else index_of[one.label], one.shape)
            for one in sheet.shapes
            if one.shape is not None
        ]
        return Regions(regions, sheet.frame, tree.root / sheet.label_file)
    if IGNORE in sheet.tags:
        return None
    if task == "multilabel":
        return Tags(np.isin(np.arange(len(index_of)), [index_of[tag] for tag in sheet.tags]))
    if len(set(sheet.tags)) > 1:
        raise InputError(
            f"{tree.root / sheet.label_file} gives {sheet.written[-1]} several classes ({some(sheet.tags)}). "
            "Keep one, or add task=multilabel."
        )
    return Label(index_of[sheet.tags[0]]) if sheet.tags else None


def _labels(sheet: Sheet, task: str) -> Iterable[str]:
    if task in ("classification", "multilabel"):
        return sheet.tags
    return (one.label for one in sheet.shapes if one.shape is not None and (task == "detection" or not one.is_box))


def read_sheets(tree: Tree, sheets: Iterable[Sheet], task: str) -> Reading:
    problems, found = [], []
    for sheet in sheets:
        images = (tree.find_image(written, sheet.label_file, sheet.split) for written in sheet.written)
        if image := next(filter(None, images), None):
            found.append((image, sheet))
        else:
            problems.append(orphan(sheet.label_file, sheet.written[-1]))
    classes = sorted({label for _, sheet in found for label in _labels(sheet, task)} - {IGNORE})
    reading = Reading(with_background(classes) if task == "segmentation" else classes, problems=problems)
    index_of = {name: index for index, name in enumerate(reading.classes)}
    for image, sheet in found:
        reading.problems += [
            Problem.in_labels(
                "unused_shape", sheet.label_file, image, f"shape {number}: the {one.kind} “{one.label}” is left out"
            )
            for number, one in enumerate(sheet.shapes, 1)
            if one.shape is None and task in ("detection", "segmentation")
        ]
        if (target := _target(tree, sheet, task, index_of)) is not None:
            reading.entries.append(Entry(image, target, tree.split_of(image) or sheet.split, sheet.label_file))
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading
