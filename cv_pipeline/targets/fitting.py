"""Setting a label file's objects against their image: scaling and turning them, and naming what does not fit."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from cv_pipeline.images import Header
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Complain
from cv_pipeline.targets.fields import Corners, Move
from cv_pipeline.targets.keypoints import VISIBLE, Keypoints
from cv_pipeline.targets.outlines import Outlines

if TYPE_CHECKING:
    from cv_pipeline.targets.instances import Instances

Objects = TypeVar("Objects", bound="Instances")


def _named(objects: "Instances", row: int) -> str:
    written = objects.as_written
    return f"the box {objects.xyxy[row].round(1).tolist()}" if written is None else str(written[row])


def _to_upright_pixels(objects: "Instances", header: Header, complain: Complain) -> Move:
    if (frame := objects.frame) is None or frame == header.size:
        return np.asarray
    if frame == (1, 1):
        return lambda points: points * header.size
    if header.fits_only_unturned(frame):
        mirrored = [header.orientation in (6, 7), header.orientation in (7, 8)]
        return lambda points: np.where(mirrored, header.size - points[..., ::-1], points[..., ::-1])
    sizes = f"the labels say {frame[0]}×{frame[1]} but the image is {header.width}×{header.height}"
    if header.has_shape_of(frame) and not (objects.xyxy > np.tile(frame, 2) + 1).any():
        complain("size_mismatch", f"{sizes}; the boxes are scaled with it")
        return Placement(frame, header.size).to_input
    complain("size_mismatch", f"{sizes}; the boxes are taken as the image's pixels")
    return np.asarray


def _with_boxes_inside(objects: Objects, header: Header, complain: Complain) -> Objects:
    boxes, limits = objects.xyxy, header.size * 2
    if points := objects.field_of(Keypoints):
        boxes = np.where(np.isnan(boxes), points.boxes().clip(0, limits), boxes)
    clipped = boxes.clip(0, limits)
    has_area = np.isfinite(boxes).all(axis=1) & (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    for row in np.flatnonzero(~has_area).tolist():
        complain("empty_box", f"{_named(objects, row)} has no area inside the image, and is left out")
    # A rotated box may well have a corner outside.
    if (outlines := objects.field_of(Outlines)) is None or outlines.as_masks:
        beyond = np.abs(boxes - clipped).max(axis=1, initial=0)
        for row in np.flatnonzero(has_area & (beyond > 1)).tolist():
            past = f"{beyond[row]:,.0f} pixels past the {header.width}×{header.height} image"
            complain("box_out_of_range", f"{_named(objects, row)} reaches {past}, and is clipped")
    return replace(objects, xyxy=clipped)[has_area]


def _with_shapes(objects: Objects, header: Header, complain: Complain) -> Objects:
    def report(row: int, fault: str) -> None:
        complain("bad_shape", f"{_named(objects, row)} {fault}")

    if points := objects.field_of(Keypoints):
        places, visibility = points.values[..., :2], points.values[..., 2]
        is_outside = ((places < -1) | (places > np.add(header.size, 1))).any(2)
        for row, number in np.argwhere(is_outside & (visibility == VISIBLE)).tolist():
            report(row, f"has its visible point “{points.skeleton.names[number]}” outside the image")
    if (outlines := objects.field_of(Outlines)) is None:
        return objects
    shapes, is_lacking = outlines.drawn(header, objects.xyxy, report)
    xyxy = shapes.boxes().clip(0, header.size * 2) if isinstance(shapes, Corners) else objects.xyxy
    drawn = objects.with_fields(lambda one: shapes if one is outlines else one)
    return replace(drawn, xyxy=xyxy, ignored=objects.ignored | is_lacking)


def fit_to_image(objects: Objects, header: Header, complain: Complain) -> Objects:
    upright = objects.moved(_to_upright_pixels(objects, header, complain))
    fitted = _with_shapes(_with_boxes_inside(upright, header, complain), header, complain)
    return replace(fitted, frame=None, as_written=None)
