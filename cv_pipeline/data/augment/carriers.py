"""Taking each kind of target through Albumentations."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.ops.boxes import area
from cv_pipeline.resizing import Resize, padded
from cv_pipeline.targets import VOID, Anomaly, Instances, Mask, Target
from cv_pipeline.targets.base import WholeImageTarget
from cv_pipeline.targets.fields import Corners
from cv_pipeline.targets.keypoints import Keypoints
from cv_pipeline.targets.object_masks import ObjectMasks, as_grid, grid_frames

_FIRST_NUMBER = VOID + 1
"""Of the objects in a mask. Transforms fill with 0 or with void."""


class Carrier(ABC):
    """Takes one image's target through the transforms."""

    with_boxes: ClassVar[bool] = False

    def __init__(self, target: Any) -> None:
        self.target = target

    @abstractmethod
    def inputs(self, width: int, height: int) -> dict[str, Any]:
        """The pipeline's arguments besides the image."""

    def allows(self, outputs: Mapping[str, Any]) -> bool:
        """Whether the target can be true of the transformed image."""
        return True

    @abstractmethod
    def result(self, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
        """The target once the transformed image has been resized by `fit` and padded to `canvas`."""


class _WholeImageCarrier(Carrier):
    def inputs(self, width: int, height: int) -> dict[str, Any]:
        return {}

    def result(self, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
        assert isinstance(self.target, WholeImageTarget | Anomaly)
        return self.target


class _MaskCarrier(Carrier):
    def inputs(self, width: int, height: int) -> dict[str, Any]:
        return {"mask": np.ascontiguousarray(self.target.pixels()[:height, :width])}

    def result(self, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
        return Mask.of(padded(fit.mask(outputs["mask"], VOID), canvas.height, canvas.width, VOID))


def _numbered(objects: Instances, masks: ObjectMasks, width: int, height: int) -> NDArray[np.float32]:
    """One picture of all the masks, with small objects on top."""
    numbers, masks = np.zeros((height, width), np.float32), masks.in_frame((width, height))
    for row in np.argsort(-area(objects.xyxy)):
        patch, left, top = masks.patch(row)
        window = numbers[top : top + len(patch), left : left + patch.shape[1]]
        window[patch[: len(window), : window.shape[1]]] = _FIRST_NUMBER + row
    return numbers


def _with_masks_from(numbers: NDArray[np.float32], rows: Integers, objects: Instances) -> Instances:
    """`rows` are the objects' numbers in the picture. One that has no pixel left is ignored."""
    from scipy import ndimage

    counted = (numbers.astype(np.int32) - VOID).clip(min=0)
    windows, masks = ndimage.find_objects(counted, rows.max(initial=0) + 1), objects.field_of(ObjectMasks)
    assert masks is not None
    grids, boxes, ignored = np.zeros_like(masks.pixels), objects.xyxy.copy(), objects.ignored.copy()
    for place, row in enumerate(rows):
        if window := windows[row]:
            grids[place] = as_grid(counted[window] == row + 1)
            boxes[place] = window[1].start, window[0].start, window[1].stop, window[0].stop
        ignored[place] |= window is None
    drawn = ObjectMasks(grid_frames(boxes), grids)
    return replace(objects, xyxy=boxes, ignored=ignored).with_fields(lambda one: drawn if one is masks else one)


class _InstancesCarrier(Carrier):
    """Boxes and points go with their numbers, since transforms drop some of them."""

    with_boxes = True

    def __init__(self, target: Instances) -> None:
        super().__init__(target)
        seen = [np.zeros((0, 2))]

        def note(points: Floats) -> Floats:
            seen.append(points.reshape(-1, 2))
            return points

        target.moved_fields(note)
        self.points = np.concatenate(seen)
        """Those of all fields, in the order in which they ask to be moved."""

    def inputs(self, width: int, height: int) -> dict[str, Any]:
        inputs = {"bboxes": np.column_stack([self.target.xyxy, np.arange(len(self.target))]).astype(np.float32)}
        # Albumentations counts points from the first pixel's centre.
        points = np.column_stack([self.points - 0.5, np.arange(len(self.points))]).astype(np.float32)
        inputs |= {"keypoints": points[np.isfinite(points).all(1)]} if len(points) else {}
        masks = self.target.field_of(ObjectMasks)
        return inputs | ({"mask": _numbered(self.target, masks, width, height)} if masks else {})

    def _moved(self, target: Instances, outputs: Mapping[str, Any]) -> Instances:
        points, pending = np.reshape(outputs.get("keypoints", ()), (-1, 3)), np.full_like(self.points, np.nan)
        pending[points[:, 2].astype(np.int64)] = points[:, :2] + 0.5

        def take(old: Floats) -> Floats:
            nonlocal pending
            new, pending = np.split(pending, [old.size // 2])
            return new.reshape(old.shape)

        return replace(target, fields=target.moved_fields(take))

    def allows(self, outputs: Mapping[str, Any]) -> bool:
        """Keypoints whose pairs are unknown cannot be mirrored. A mirror shows as an area below 0."""
        points = self.target.field_of(Keypoints)
        if points is None or points.skeleton.mirrored is not None:
            return True
        probe = self.target.with_fields(
            lambda one: replace(points, areas=np.ones_like(points.areas)) if one is points else one
        )
        moved = self._moved(probe, outputs).field_of(Keypoints)
        return not (moved and (np.asarray(moved.areas) < 0).any())

    def result(self, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
        boxes, size = np.reshape(outputs["bboxes"], (-1, 5)), outputs["image"].shape[1::-1]
        rows = boxes[:, 4].astype(np.int64)
        kept = replace(self._moved(self.target, outputs)[rows], xyxy=boxes[:, :4])
        if "mask" in outputs:
            kept = _with_masks_from(outputs["mask"], rows, kept)
        if turned := kept.field_of(Corners):
            # The box round a turned box would be too large.
            kept = replace(kept, xyxy=turned.boxes().clip(0, size * 2))[np.isfinite(turned.values).all((1, 2))]
        return kept.with_fields(lambda one: one.in_frame(size)).moved(fit.place(size).to_input)


CARRIERS: dict[type, type[Carrier]] = {
    WholeImageTarget: _WholeImageCarrier,
    Anomaly: _WholeImageCarrier,
    Mask: _MaskCarrier,
    Instances: _InstancesCarrier,
}
