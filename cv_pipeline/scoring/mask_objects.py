"""Matching the connected objects of masks, and choosing a two-class mask's threshold and minimum area."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.images import Pixels
from cv_pipeline.ops.components import Components
from cv_pipeline.scoring.scores import ScoringOptions, ratio
from cv_pipeline.targets import VOID, Decoding, Mask
from cv_pipeline.targets.mask_decoding import cut

# In the order of preference among equals.
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9, 0.03, 0.97)
_MIN_AREAS = np.array([0, *(2**power for power in range(1, 15))])


class ObjectMatches(NamedTuple):
    found: Components
    hit: NDArray[np.bool_]
    """For each predicted object, whether it has a partner."""
    on_truth: Floats
    """For each predicted object, how many of its pixels have its class."""
    recalled: NDArray[np.bool_]
    """For each true object, whether it has a partner."""
    covered: Floats
    """For each true object, how many of its pixels are predicted as its class."""


def match_objects(predicted: Pixels, true_pixels: Pixels, truth: Components, iou: float) -> ObjectMatches:
    """One to one within each class, the best overlap first. What is predicted on void does not count."""
    found = Components.of(np.where(true_pixels == VOID, VOID, predicted) if VOID in truth.labels else predicted)
    ours, theirs, shared = found.overlaps(truth)
    ious = shared / (found.areas[ours] + truth.areas[theirs] - shared)
    hit, recalled = np.zeros(len(found.labels), bool), np.zeros(len(truth.labels), bool)
    for pair in np.argsort(-ious, kind="stable")[: np.count_nonzero(ious >= iou)].tolist():
        if not (hit[ours[pair]] or recalled[theirs[pair]]):
            hit[ours[pair]] = recalled[theirs[pair]] = True
    on_truth, covered = np.bincount(ours, shared, len(hit)), np.bincount(theirs, shared, len(recalled))
    return ObjectMatches(found, hit, on_truth.astype(np.float64), recalled, covered.astype(np.float64))


def tune_two_classes(pairs: Iterable[tuple[Mask, Mask]], decoding: Decoding, options: ScoringOptions) -> Decoding:
    """The best mean of the positive class's IoU and object F1, among those that reach a minimum of the options."""
    positive = decoding.positive
    assert positive is not None
    totals, true_pixels, true_objects = np.zeros((4, len(_THRESHOLDS), len(_MIN_AREAS))), 0, 0
    for prediction, mask in pairs:
        assert prediction.odds is not None
        truth = Components.of(pixels := mask.pixels())
        true_pixels += int(truth.areas[truth.labels == positive].sum())
        true_objects += int((truth.labels == positive).sum())
        for row, threshold in enumerate(_THRESHOLDS):
            found, hit, on_truth, *_ = match_objects(
                cut(prediction.odds, positive, threshold), pixels, truth, options.ious[0]
            )
            kept = (found.labels == positive)[:, None] & (found.areas[:, None] >= _MIN_AREAS)
            totals[:, row] += np.stack([on_truth, found.areas, hit, np.ones(len(hit))]) @ kept
    shared, predicted, hits, objects = totals
    merit = ratio(shared, true_pixels + predicted - shared) + ratio(2 * hits, true_objects + objects)
    reached = np.zeros_like(merit)
    if options.min_precision is not None:
        reached = ratio(shared, predicted).clip(max=options.min_precision)
    elif options.min_recall is not None:
        reached = ratio(shared, true_pixels).clip(max=options.min_recall)
    best = np.lexsort([-np.nan_to_num(key).ravel() for key in (merit, reached)])[0]
    row, column = divmod(int(best), len(_MIN_AREAS))
    return replace(decoding, min_area=int(_MIN_AREAS[column])).at_threshold(_THRESHOLDS[row])
