"""What the readers share for the tasks that add a mask, keypoints or an angle to each box."""

from collections.abc import Mapping, Sequence

import numpy as np

from cv_pipeline.catalogue import TASKS
from cv_pipeline.targets import Instances
from cv_pipeline.targets.keypoints import Keypoints, Skeleton, mirrored_by_name
from cv_pipeline.targets.outlines import Outlines, Part

RICHER_TASKS = tuple(name for name, task in TASKS.items() if task.fields)
FROM_OUTLINES = ("instance_segmentation", "rotated_detection")
NO_BOX = (np.nan,) * 4
"""The object's points will give it one."""

Points = Mapping[str, Sequence[float]]
"""One object's x, y and visibility, by name."""


def wrong_points(written: str, numbers: int, points: int) -> str:
    return f"{written} has {numbers} numbers for {points} keypoints, so its points are left out"


def has_objects(task: str | None) -> bool:
    return task is not None and TASKS[task].kind is Instances


def skeleton_of(names: Sequence[str], *, is_single: bool = False) -> Skeleton:
    return Skeleton(tuple(names), mirrored_by_name(names), is_single)


def with_outlines(boxes: Instances, task: str, objects: Sequence[Sequence[Part]]) -> Instances:
    """Each object's polygons and run-length regions, if the task needs them."""
    outlines = Outlines.of(objects, as_masks=task == "instance_segmentation")
    return boxes.with_more(dict.fromkeys(TASKS[task].fields, outlines)) if task in FROM_OUTLINES else boxes


def with_points(
    boxes: Instances, skeleton: Skeleton, objects: Sequence[Points], areas: Sequence[float] | None = None
) -> Instances:
    rows = [[points.get(name, (0, 0, 0)) for name in skeleton.names] for points in objects]
    values = np.array(rows, np.float64).reshape(len(objects), len(skeleton.names), 3)
    values[~((values[..., 2] > 0) & np.isfinite(values).all(2))] = np.nan, np.nan, 0
    sizes = np.array([np.nan] * len(objects) if areas is None else areas, np.float64)
    return boxes.with_more({"keypoints": Keypoints(values, skeleton, sizes)})
