"""What the readers of annotation tools share: from each image's shapes and tags to boxes, a mask or classes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.drawn import IGNORE, Drawn, Object, objects_of
from cv_pipeline.data.formats.objects import NO_BOX, has_objects, skeleton_of, with_outlines, with_points
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Instances, Label, Tags, Target
from cv_pipeline.targets.keypoints import Skeleton
from cv_pipeline.targets.regions import Regions, with_background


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


def _is_turned(one: Drawn) -> bool:
    return isinstance(one.shape, list) and len(set(one.shape[0][:, 0])) > 2


def tasks_of(sheets: Sequence[Sheet], options: DataOptions) -> list[str]:
    shapes = [one for sheet in sheets for one in sheet.shapes if one.shape is not None]
    tagged, several = (sum(len(set(sheet.tags)) > count for sheet in sheets) for count in (0, 1))
    has_outlines = not all(one.is_box for one in shapes)
    allowed = {
        "detection": bool(shapes),
        "segmentation": has_outlines,
        "instance_segmentation": has_outlines,
        "rotated_detection": has_outlines
        or any(map(_is_turned, shapes))
        or (shapes and options.task == "rotated_detection"),
        "keypoints": any(one.points for sheet in sheets for one in sheet.shapes),
        # The odd image with two tags may be a slip, so the task is asked for.
        "classification": 20 * several < tagged,
        "multilabel": bool(several or (tagged and options.task == "multilabel")),
    }
    return [task for task, is_allowed in allowed.items() if is_allowed]


def _instances(
    sheet: Sheet, objects: Sequence[Object], task: str, index_of: dict[str, int], skeleton: Skeleton
) -> Instances:
    # An ignore region counts for one class, so one that is for all is there for each.
    labelled = [(one, name) for one in objects for name in (index_of if one.label == IGNORE else [one.label])]
    rows, objects = [(one.box, index_of[name], one.ignored) for one, name in labelled], [one for one, _ in labelled]
    boxes = Instances.labelled(rows, sheet.frame, [one.written for one in objects])
    if task == "keypoints":
        return with_points(boxes, skeleton, [one.points for one in objects])
    return with_outlines(boxes, task, [one.parts(with_boxes=task == "rotated_detection") for one in objects])


def _target(tree: Tree, sheet: Sheet, task: str, index_of: dict[str, int]) -> Target | Regions | None:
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
    return (one.label for one in sheet.shapes if one.shape is not None and not one.is_box)


def read_sheets(tree: Tree, sheets: Iterable[Sheet], task: str) -> Reading:
    problems, found = [], []
    for sheet in sheets:
        images = (tree.find_image(written, sheet.label_file, sheet.split) for written in sheet.written)
        if image := next(filter(None, images), None):
            found.append((image, sheet))
        else:
            problems.append(orphan(sheet.label_file, sheet.written[-1]))
    objects: list[list[Object]] = []
    for image, sheet in found:
        own, unclear = objects_of(sheet.shapes, sheet.frame, task) if has_objects(task) else ([], [])
        objects.append(own)
        faults = [("bad_shape", detail) for detail in unclear]
        faults += [
            ("unused_shape", f"shape {number}: the {one.kind} “{one.label}” is left out")
            for number, one in enumerate(sheet.shapes, 1)
            if one.shape is None and TASKS[task].kind.spatial and not (one.points and task == "keypoints")
        ]
        problems += [Problem.in_labels(kind, sheet.label_file, image, fault) for kind, fault in faults]
    every = [one for own in objects for one in own]
    labels = (
        {one.label for one in every}
        if has_objects(task)
        else {one for _, sheet in found for one in _labels(sheet, task)}
    )
    classes = sorted(labels - {IGNORE})
    is_single = all(len(own) == 1 and own[0].box is NO_BOX for own in objects)
    skeleton = skeleton_of(list(dict.fromkeys(name for one in every for name in one.points)), is_single=is_single)
    reading = Reading(with_background(classes) if task == "segmentation" else classes, problems=problems)
    index_of = {name: index for index, name in enumerate(reading.classes)}
    for (image, sheet), own in zip(found, objects, strict=True):
        target = (
            _instances(sheet, own, task, index_of, skeleton)
            if has_objects(task)
            else _target(tree, sheet, task, index_of)
        )
        if target is not None:
            reading.entries.append(Entry(image, target, tree.split_of(image) or sheet.split, sheet.label_file))
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading
