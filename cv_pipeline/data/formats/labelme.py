"""LabelMe: a JSON file of shapes and flags for each image."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from cv_pipeline.data.formats.common import class_name, reading_as
from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.json_kinds import json_files
from cv_pipeline.data.formats.names import stem
from cv_pipeline.data.formats.objects import FROM_OUTLINES
from cv_pipeline.data.formats.shapes import ellipse
from cv_pipeline.data.formats.sheets import Sheet, read_sheets, tasks_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.ops import run_lengths
from cv_pipeline.rasters import refuse_oversized
from cv_pipeline.records import Reading
from cv_pipeline.targets.keypoints import HIDDEN, VISIBLE
from cv_pipeline.targets.regions import Shape, box_outline


def _shape(shape: dict[str, Any], kind: str, size: tuple[int, int] | None) -> Shape | None:
    points = np.array(shape["points"], np.float64).reshape(-1, 2)
    if kind == "rectangle":
        # The corners come in the order of the drag.
        return [box_outline([*points.min(0), *points.max(0)])]
    if kind == "circle":
        return [ellipse(points[0], [math.dist(*points)] * 2)]
    if kind == "mask" and size:
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as patch:
            refuse_oversized(*patch.size)
            return run_lengths.encode(np.asarray(patch.convert("L")) > 0, int(points[0, 0]), int(points[0, 1]), size)
    return [points] if kind in ("polygon", "rotation", "oriented_rectangle") and len(points) >= 3 else None


def _sheet(tree: Tree, name: str) -> Sheet:
    document = parse_json(read_text(tree.root / name), tree.root / name)
    with reading_as("LabelMe", tree.root / name):
        size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
        frame, shapes = size if min(size) > 1 else None, []
        for number, shape in enumerate(document["shapes"], 1):
            kind, group = str(shape.get("shape_type") or "polygon"), shape.get("group_id")
            label = class_name(shape["label"], f"shape {number}")
            drawn = Drawn(label, kind, _shape(shape, kind, frame), group=None if group is None else str(group))
            if kind == "point":
                [(x, y)], is_hidden = (
                    shape["points"],
                    shape.get("difficult") or (shape.get("flags") or {}).get("occluded"),
                )
                drawn = drawn._replace(points={label: (float(x), float(y), HIDDEN if is_hidden else VISIBLE)})
            shapes.append(drawn)
        flags = [class_name(flag, "a flag") for flag, is_set in (document.get("flags") or {}).items() if is_set]
        # The file's own name counts first: `imagePath` goes stale when both are renamed.
        written = stem(name), str(document.get("imagePath") or stem(name))
    return Sheet(written, name, tree.split_of(name), frame, shapes, flags)


def _sheets(tree: Tree) -> list[Sheet]:
    return tree.once("labelme", lambda: [_sheet(tree, name) for name in json_files(tree, "labelme")])


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    tree.claim(files := json_files(tree, "labelme"))
    # A rectangle is filled, if that is asked for.
    has_outlines = json_files(tree, "labelme outlines")
    asked = options.task in FROM_OUTLINES or (options.task == "segmentation" and json_files(tree, "labelme points"))
    spatial = ["detection", *["segmentation", *FROM_OUTLINES] * bool(has_outlines or asked)] * bool(files)
    if json_files(tree, "labelme points") and "keypoints" in (offered := tasks_of(_sheets(tree), options)):
        spatial = [*spatial * ("detection" in offered), "keypoints"]
    if json_files(tree, "labelme shapes") and options.task not in ("classification", "multilabel"):
        return spatial
    return tasks_of(_sheets(tree), options) or spatial


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    return read_sheets(tree, _sheets(tree), task)
