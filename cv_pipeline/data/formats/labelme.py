"""LabelMe: a JSON file of shapes for each image."""

import math
import re
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.names import stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_bytes, read_text
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Instances
from cv_pipeline.targets.regions import Regions, box_outline, with_background

_SHAPES = re.compile(rb'"shapes"\s*:\s*\[')
_IGNORE = "__ignore__"


def _files(tree: Tree) -> list[str]:
    return [
        name for name in tree.with_suffix(".json") if _SHAPES.search(read_bytes(tree.root / name).replace(b"\0", b""))
    ]


def _kind(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type") or "polygon")


def _outline(shape: dict[str, Any]) -> Floats | None:
    """(N, 2), or None for points, lines and other shapes without an inside."""
    points = np.array(shape["points"], np.float64).reshape(-1, 2)
    if _kind(shape) == "rectangle":
        # The corners come in the order of the drag.
        return box_outline([*points.min(0), *points.max(0)])
    if _kind(shape) == "circle":
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        return np.asarray(points[0] + math.dist(*points) * np.column_stack([np.cos(angles), np.sin(angles)]))
    return points if _kind(shape) in ("polygon", "rotation", "oriented_rectangle") and len(points) >= 3 else None


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    files = _files(tree)
    rectangle = re.compile(rb'"shape_type"\s*:\s*"rectangle"')
    has_outlines = any(
        (content := read_bytes(tree.root / name)).count(b'"points"') > len(rectangle.findall(content)) for name in files
    )
    return ["detection", "segmentation"][: bool(files) + has_outlines]


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading, index_of = Reading([]), dict[str, int]()
    for name in _files(tree):
        document = parse_json(read_text(tree.root / name), tree.root / name)
        try:
            shapes = [(str(shape["label"]), _kind(shape), _outline(shape)) for shape in document["shapes"]]
            size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
            written = str(document.get("imagePath") or "")
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"Cannot read {tree.root / name} as LabelMe ({error!r}). Save it again.") from None
        split = tree.split_of(name)
        # The file's own name counts first: `imagePath` goes stale when both are renamed.
        if (image := tree.find_image(stem(name), name, split) or tree.find_image(written, name, split)) is None:
            reading.problems.append(orphan(name, written))
            continue
        reading.problems += [
            Problem("unused_shape", name, f"the {kind} '{label}' is left out")
            for label, kind, outline in shapes
            if outline is None
        ]
        outlines = [
            (-1 if label == _IGNORE else index_of.setdefault(label, len(index_of)), outline)
            for label, _, outline in shapes
            if outline is not None
        ]
        frame = size if min(size) > 1 else None
        boxes = [([*outline.min(0), *outline.max(0)], label, False) for label, outline in outlines if label >= 0]
        target = (
            Instances.labelled(boxes, frame)
            if task == "detection"
            else Regions([(label, [outline]) for label, outline in outlines], frame, tree.root / name)
        )
        reading.entries.append(Entry(image, target, tree.split_of(image) or split, name))
    reading.classes = list(index_of)
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading.with_classes(
        sorted(reading.classes) if task == "detection" else with_background(sorted(reading.classes))
    )
