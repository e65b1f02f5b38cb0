"""Choosing the score from which a box counts as found."""

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets.base import Floats, Integers
from cv_pipeline.targets.boxes import MIN_SCORE

FEWEST_EXAMPLES = 20
"""A class with fewer validation boxes takes the shared threshold, because its own would fit noise."""
_WITHOUT_EVIDENCE = 0.5


def _choose(scores: Floats, hit: NDArray[np.bool_], support: int, options: ScoringOptions) -> float | None:
    if not hit.any():
        return None
    order = np.argsort(-scores, kind="stable")
    scores, hits, predicted = scores[order], hit[order].cumsum(), np.arange(1, len(scores) + 1)
    below = np.append(scores[1:], min(MIN_SCORE, scores[-1]))
    cuts = np.union1d(np.flatnonzero(scores > below), [len(scores) - 1])
    precision, recall = hits[cuts] / predicted[cuts], hits[cuts] / support
    # Where a minimum is out of reach, the cut that comes closest wins.
    if options.min_precision is not None:
        ranking = (precision, recall, precision.clip(max=options.min_precision))
    elif options.min_recall is not None:
        ranking = (recall, precision, recall.clip(max=options.min_recall))
    else:
        ranking = (recall, precision, 2 * hits[cuts] / (predicted[cuts] + support))
    best = cuts[np.lexsort(ranking)[-1]]
    # Halfway to the next score, so that rounding cannot move a box across.
    return round(float(scores[best] + below[best]) / 2, 7)


def choose_thresholds(
    scores: Floats, labels: Integers, hit: NDArray[np.bool_], support: NDArray[np.number], options: ScoringOptions
) -> Floats:
    """(classes,) from the predicted boxes that count, and each class's number of true boxes."""
    shared = _choose(scores, hit, int(support.sum()), options) or _WITHOUT_EVIDENCE
    thresholds = np.full(len(support), shared)
    for index in np.flatnonzero(support >= FEWEST_EXAMPLES):
        own = labels == index
        thresholds[index] = _choose(scores[own], hit[own], int(support[index]), options) or shared
    return thresholds
