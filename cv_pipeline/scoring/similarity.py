"""How alike predicted and true objects are: by their boxes, masks, rotated boxes or keypoints, as COCO has it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.errors import InputError
from cv_pipeline.ops import rotated_boxes, run_lengths
from cv_pipeline.ops.boxes import area, around, shared_area
from cv_pipeline.targets import Instances
from cv_pipeline.targets.fields import Corners
from cv_pipeline.targets.keypoints import COCO_POINTS, Keypoints
from cv_pipeline.targets.object_masks import ObjectMasks

Similarity = Callable[[Instances, Instances], Floats]
"""From predicted and true objects to (predicted, true) values from 0 to 1."""

TOUCHING = 0.1
_MOST_PAIRS_AT_ONCE = 2**18
_COCO_SIGMAS = (0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2))
_USUAL_SIGMA = 0.05
_USUAL_FILL = 0.53
"""Of its box, where a label gives no area. It is about what COCO's people fill."""


def _share(shared: Floats, own: Floats, theirs: Floats | float, is_crowd: NDArray[np.bool_]) -> Floats:
    """IoU, or against an ignore region the share of the prediction that lies in it."""
    return np.asarray(shared / np.maximum(np.where(is_crowd, own, own + theirs - shared), 1e-12))


def box_iou(found: Instances, truth: Instances) -> Floats:
    boxes = found.xyxy[:, None]
    return _share(shared_area(boxes, truth.xyxy), area(boxes), area(truth.xyxy), truth.ignored)


def rotated_iou(found: Instances, truth: Instances) -> Floats:
    ours, theirs = (np.asarray(one.fields["corners"].values, np.float64) for one in (found, truth))
    rows, columns = np.nonzero(shared_area(around(ours)[:, None], around(theirs)))
    values = np.zeros((len(found), len(truth)))
    values[rows, columns] = _share(*rotated_boxes.overlap(ours[rows], theirs[columns]), 1, truth.ignored[columns])
    return values


def mask_iou(found: Instances, truth: Instances) -> Floats:
    ours, theirs = found.field_of(ObjectMasks), truth.field_of(ObjectMasks)
    assert ours is not None and theirs is not None
    values, codes = np.zeros((len(found), len(truth))), [theirs.code(row) for row in range(len(truth))]
    # Most of a network's masks touch nothing, and need never be drawn.
    reach = shared_area(around(ours.values)[:, None], np.array(list(map(run_lengths.bounds, codes))))
    if len(rows := np.flatnonzero(reach.any(1))):
        values[rows] = run_lengths.iou(list(map(ours.code, rows.tolist())), codes, truth.ignored)
    return values


def sigmas_for(names: Sequence[str], given: Sequence[float]) -> Floats:
    if len(given) not in (0, 1, len(names)):
        raise InputError(
            f"scoring.sigmas has {len(given)} numbers. Give one, or one for each of the {len(names)} points."
        )
    return np.broadcast_to(given or (_COCO_SIGMAS if tuple(names) == COCO_POINTS else _USUAL_SIGMA), len(names))


def matched_points(found: Instances, truth: Instances) -> tuple[Floats, Keypoints]:
    """The (N, K, 2) predicted points, in the order of the true ones' names."""
    ours, theirs = found.field_of(Keypoints), truth.field_of(Keypoints)
    assert ours is not None and theirs is not None
    return ours.named(theirs.skeleton.names).values[..., :2], theirs


def point_tolerances(truth: Instances, sigmas: Sequence[float]) -> Floats:
    """(objects, K) twice the variance of OKS's bell round each point, in square pixels."""
    points = truth.field_of(Keypoints)
    assert points is not None and points.areas is not None
    areas = np.where(np.isnan(points.areas), _USUAL_FILL * area(truth.xyxy), np.abs(points.areas))
    return np.asarray(8 * (areas[:, None] + np.spacing(1)) * sigmas_for(points.skeleton.names, sigmas) ** 2)


def oks(found: Instances, truth: Instances, sigmas: Sequence[float] = ()) -> Floats:
    """Object keypoint similarity. An object with no labelled point is its box, three times as large."""
    ours, theirs = matched_points(found, truth)
    ours, is_labelled = ours[:, None], theirs.values[..., 2] > 0
    low, high = (
        2 * truth.xyxy[:, None, own] - truth.xyxy[:, None, other] for own, other in (np.s_[:2, 2:], np.s_[2:, :2])
    )
    has_points = is_labelled.any(1, keepdims=True)
    offsets = np.where(has_points[..., None], ours - theirs.values[..., :2], ours - ours.clip(low, high))
    closeness, counted = np.exp(-(offsets**2).sum(3) / point_tolerances(truth, sigmas)), is_labelled | ~has_points
    return np.asarray((np.nan_to_num(closeness) * counted).sum(2) / counted.sum(1))


def finest(found: Instances, truth: Instances, sigmas: Sequence[float] = ()) -> Floats:
    """By the most that the predictions tell of their objects."""
    if found.field_of(Keypoints):
        return oks(found, truth, sigmas)
    return (mask_iou if found.field_of(ObjectMasks) else rotated_iou if found.field_of(Corners) else box_iou)(
        found, truth
    )


class Pairs(NamedTuple):
    """The predicted and true objects, of any classes, that are alike at all."""

    found: Integers
    truth: Integers
    values: Floats

    @classmethod
    def of(cls, found: Instances, truth: Instances, similarity: Similarity, least: float) -> "Pairs":
        parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        step = max(1, _MOST_PAIRS_AT_ONCE // max(1, len(truth)))
        for start in range(0, len(found) if len(truth) else 0, step):
            values = similarity(found if len(found) <= step else found[start : start + step], truth)
            rows, columns = np.nonzero(values >= min(least, TOUCHING))
            parts.append((rows + start, columns, values[rows, columns]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, chosen: NDArray[Any]) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))
