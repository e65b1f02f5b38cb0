"""From COCO's annotations of one image to its boxes, outlines, keypoints or regions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.data.formats.common import as_written, reading_as
from cv_pipeline.data.formats.objects import NO_BOX, Points, skeleton_of, with_outlines, with_points, wrong_points
from cv_pipeline.data.formats.shapes import bounds, turned_box
from cv_pipeline.data.options import DataOptions
from cv_pipeline.targets import Instances
from cv_pipeline.targets.instances import fields_from
from cv_pipeline.targets.keypoints import Skeleton
from cv_pipeline.targets.outlines import Part
from cv_pipeline.targets.regions import Regions, Shape

Annotations = Sequence[tuple[int, dict[str, Any]]]
"""Each with its class."""


def _numbers(annotation: dict[str, Any], key: str, values: Any) -> Floats:
    try:
        if np.isfinite(numbers := np.array(values, np.float64)).all() and (key != "bbox" or numbers.shape == (4,)):
            return numbers
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"the {key} of annotation {annotation.get('id')} in image {annotation['image_id']} is not "
        f"{'four' if key == 'bbox' else 'all'} numbers: {json.dumps(values)[:60]}"
    )


def _shape(annotation: dict[str, Any]) -> Shape | None:
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return {"size": list(map(int, shape["size"])), "counts": shape["counts"]}
    polygons = (polygon for polygon in shape or () if len(polygon) >= 6)
    return [_numbers(annotation, "segmentation", polygon).reshape(-1, 2) for polygon in polygons] or None


def _degrees(annotation: dict[str, Any]) -> float:
    """CVAT writes a rotated box as it was before it was turned about its centre."""
    attributes = annotation.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return float(_numbers(annotation, "rotation", rotation)) if rotation and not annotation.get("segmentation") else 0


def _unturned_corners(annotation: dict[str, Any]) -> list[float]:
    if not annotation.get("bbox"):
        if shape := _shape(annotation):
            return bounds(shape)
        points = _numbers(annotation, "keypoints", annotation.get("keypoints") or []).reshape(-1, 3)
        if (points[:, 2] > 0).any():
            return bounds([points[points[:, 2] > 0, :2]])
    x, y, width, height = _numbers(annotation, "bbox", annotation.get("bbox")).tolist()
    return [x, y, x + width, y + height]


def _corners(annotation: dict[str, Any]) -> list[float]:
    corners, degrees = _unturned_corners(annotation), _degrees(annotation)
    return bounds([turned_box(corners, degrees)]) if degrees else corners


def regions(annotations: Annotations, frame: tuple[int, int] | None, file: Path) -> Regions:
    """CVAT marks every RLE mask as a crowd, so crowds count here. An object with only a box is void, not background."""
    found: list[tuple[int, Shape]] = []
    for label, annotation in annotations:
        if shape := _shape(annotation):
            found.append((label, shape))
        else:
            found.append((-1, [turned_box(_unturned_corners(annotation), _degrees(annotation))]))
    return Regions(found, frame, file)


def _parts(annotation: dict[str, Any]) -> list[Part]:
    """Those that are too short to be polygons are kept, to be reported."""
    shape = annotation.get("segmentation") or ()
    if isinstance(shape, dict):
        return [shape]
    numbers = (
        _numbers(annotation, "segmentation", one)
        for one in (shape if not shape or isinstance(shape[0], list) else [shape])
        if one != []
    )
    return [one.reshape(-1, 2) if one.size % 2 == 0 else np.zeros((0, 2)) for one in numbers]


def _point_names(document: Mapping[str, Any]) -> dict[str, list[str]]:
    """By category id. Where a category names none, they are numbered."""
    counts: dict[str, int] = {}
    for one in document.get("annotations", ()):
        if one.get("keypoints"):
            counts.setdefault(str(one["category_id"]), len(one["keypoints"]) // 3)
    return {
        str(one["id"]): list(map(str, one.get("keypoints") or range(1, counts.get(str(one["id"]), 0) + 1)))
        for one in document["categories"]
    }


def skeleton(documents: Mapping[str, Any], root: Path) -> Skeleton:
    """The points of all categories. Those of one name are one point."""
    names: dict[str, None] = {}
    is_single = True
    for file, document in documents.items():
        with reading_as("COCO", root / file):
            for own in _point_names(document).values():
                if len(set(own)) < len(own):
                    raise ValueError("a category has two keypoints of one name")
                names |= dict.fromkeys(own)
            images = [str(one["image_id"]) for one in document["annotations"]]
            is_single &= len(images) == len(set(images)) and not any(one.get("bbox") for one in document["annotations"])
    return skeleton_of(list(names), is_single=is_single)


class Reader:
    """For the objects of one file."""

    def __init__(
        self, options: DataOptions, classes: list[str], skeleton: Skeleton, document: Mapping[str, Any]
    ) -> None:
        self.options, self.classes, self.skeleton = options, classes, skeleton
        self.point_names = _point_names(document) if skeleton.names else {}
        self.all_are_crowds = all(one.get("iscrowd") for one in document.get("annotations", ()))

    def _is_crowd(self, annotation: dict[str, Any]) -> bool:
        if not int(annotation.get("iscrowd") or 0):
            return False
        # CVAT marks every painted mask as a crowd, and is known by its attributes.
        is_painted = self.all_are_crowds or "occluded" in (annotation.get("attributes") or ())
        return not (is_painted and self.options.task in ("instance_segmentation", "rotated_detection"))

    def _box(self, annotation: dict[str, Any]) -> Sequence[float]:
        if not (annotation.get("bbox") or self.options.task == "detection" or _shape(annotation)):
            return NO_BOX
        x0, y0, x1, y1 = box = _corners(annotation)
        return NO_BOX if self.options.task == "keypoints" and (x0 == x1 or y0 == y1) else box

    def objects(self, annotations: Annotations, frame: tuple[int, int] | None) -> tuple[Instances, list[str]]:
        """Also what is wrong with their points."""
        task, objects = str(self.options.task), [one for _, one in annotations]
        written = [
            as_written(
                f"annotation {one.get('id', 'without an id')}",
                self.classes[label],
                one.get("bbox") or "round its outline",
            )
            for label, one in annotations
        ]
        rows = [(self._box(one), label, self._is_crowd(one)) for label, one in annotations]
        boxes = Instances.labelled(rows, frame, written).with_more(fields_from(objects, self.options.fields))
        if task == "detection":
            return boxes, []
        if task != "keypoints":
            turned = ([turned_box(_unturned_corners(one), _degrees(one))] if _degrees(one) else [] for one in objects)
            parts = [
                box if box and task == "rotated_detection" else _parts(one)
                for one, box in zip(objects, turned, strict=True)
            ]
            return with_outlines(boxes, task, parts), []
        points, faults = list[Points](), []
        for one, place in zip(objects, written, strict=True):
            names, values = (
                self.point_names[str(one["category_id"])],
                _numbers(one, "keypoints", one.get("keypoints") or []),
            )
            if values.size in (0, 3 * len(names)):
                points.append(dict(zip(names, values.reshape(-1, 3).tolist(), strict=False)))
            else:
                points.append({})
                faults.append(wrong_points(place, values.size, len(names)))
        areas = [float(one.get("area") or np.nan) for one in objects]
        return with_points(boxes, self.skeleton, points, areas), faults
