"""Choosing the score from which a class counts as found."""

import math

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.console import counted
from cv_pipeline.errors import InputError
from cv_pipeline.scoring.roc import TradeOff
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets.instances import MIN_SCORE

FEWEST_EXAMPLES = 20
"""A class with fewer validation examples takes the shared threshold, because its own would fit noise."""
USUAL_FALSE_REJECTS = 0.05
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
    """(classes,) from the predictions that count, and each class's number of examples."""
    shared = _choose(scores, hit, int(support.sum()), options) or _WITHOUT_EVIDENCE
    thresholds = np.full(len(support), shared)
    order = np.argsort(labels, kind="stable")
    starts = labels[order].searchsorted(np.arange(len(support) + 1))
    for index in np.flatnonzero(support >= FEWEST_EXAMPLES):
        own = order[starts[index] : starts[index + 1]]
        thresholds[index] = _choose(scores[own], hit[own], int(support[index]), options) or shared
    return thresholds


def choose_two_class_threshold(scores: Floats, positive: NDArray[np.bool_], options: ScoringOptions) -> float:
    """From the positive class's scores. With few examples, only a wish for precision or recall moves it from 0.5."""
    if positive.sum() < FEWEST_EXAMPLES and options.min_precision is None and options.min_recall is None:
        return _WITHOUT_EVIDENCE
    return _choose(scores, positive, int(positive.sum()), options) or _WITHOUT_EVIDENCE


def minimum_of(options: ScoringOptions) -> str | None:
    wishes = (("precision", options.min_precision), ("recall", options.min_recall))
    return next((f"a {name} of {value:g}" for name, value in wishes if value is not None), None)


def for_false_rejects(good_scores: Floats, share: float) -> tuple[float, str]:
    """A threshold that a new good image reaches with at most this chance (conformal prediction), and its rule."""
    if not (count := len(good_scores)):
        raise InputError("A threshold for scoring.false_rejects needs good images in the validation split. Add some.")
    ranked, passing = np.sort(good_scores).astype(np.float64), math.ceil((count + 1) * (1 - share) - 1e-9)
    rule = f"{100 * share:g}% false rejects"
    if passing > count:
        rule = f"passing its {counted(count, 'good image')}, which cannot promise {rule}: raise data.val_share"
    last = ranked[min(max(passing, 1), count) - 1]
    # Just above it, so that rounding cannot move that image across.
    return float(last + max(1e-4 * min(last, 1 - last), 1e-7)), rule


def choose_fail_threshold(scores: Floats, is_bad: NDArray[np.bool_], options: ScoringOptions) -> tuple[float, str]:
    """With its rule. The default weighs the two rates alike, as a data set seldom has the line's share of bad parts."""
    if options.false_rejects is not None or not is_bad.any():
        share = USUAL_FALSE_REJECTS if options.false_rejects is None else options.false_rejects
        return for_false_rejects(scores[~is_bad], share)
    if rule := minimum_of(options):
        threshold = _choose(scores, is_bad, int(is_bad.sum()), options)
        assert threshold is not None
        return threshold, f"{rule} on its {counted(int(is_bad.sum()), 'bad image')}"
    curve = TradeOff.of(scores, is_bad)
    best = int((np.nan_to_num(curve.false_rejects) + curve.escapes).argmin())
    return float(curve.thresholds[best]), "the least sum of the rates of escapes and false rejects"


def threshold_column(thresholds: Floats) -> Floats:
    """For the table of classes, where a class without a threshold is undefined."""
    return np.where(np.isfinite(thresholds), thresholds, np.nan)
