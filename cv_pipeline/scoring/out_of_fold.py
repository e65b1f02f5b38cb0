"""What a linear probe on fixed features says of whole-image labels: each one's likelihood, and what more would gain."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cv_pipeline.arrays import Floats
from cv_pipeline.ops.ridge import probe_predictions
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.classification import fit_temperature
from cv_pipeline.scoring.intervals import Difference, paired_differences
from cv_pipeline.scoring.scores import Scorer, Scores
from cv_pipeline.targets import Label, Tags, Target, Values

_FOLDS = (8, 4, 2, 1)
_FEWEST_IN_A_FOLD = 10
_LOGITS_PER_UNIT = 8
"""A probe's outputs lie from about 0 to 1. This brings the best temperature near 1."""
_MOST_NAMED, LITTLE_GAIN = 5, 0.02
_LEAST_MIXED_SHARE, _LEAST_MIXED = 0.25, 4


def _columns(dataset: Dataset) -> Floats:
    if dataset.kind is Values:
        values = np.ma.masked_invalid(dataset.values("train"))
        return np.asarray(np.where(values.mask, values.mean(0).filled(0), values.data))
    columns = np.zeros((len(samples := dataset.splits["train"]), len(dataset.classes)))
    for row, sample in enumerate(samples):
        columns[row, list(sample.target.counts())] = 1
    return columns


def out_of_fold(features: Floats, dataset: Dataset, folds: int = 1) -> list[Target]:
    """Each training image's prediction from the others in its fold, which is one of `folds` equal random parts."""
    columns = _columns(dataset)
    outputs = np.zeros_like(columns)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(columns)), folds):
        outputs[rows] = probe_predictions(features[rows], columns[rows])
    if dataset.kind is Values:
        return list(map(Values, outputs))
    if dataset.kind is Tags:
        return [Tags(row >= 0.5, row.clip(0, 1)) for row in outputs]
    logits = _LOGITS_PER_UNIT * outputs
    scores = softmax(logits / fit_temperature(logits, columns.argmax(1)), axis=1).astype(np.float32)
    return [Label(int(row.argmax()), row) for row in scores]


class LearningCurve(NamedTuple):
    """Of the probe, whose level is below a trained model's. Its slope is what tells."""

    headline: str
    points: Floats
    """(N, 2) numbers of training images, and the headline score with so many."""
    last_gain: Difference | None
    """From half of the images to all."""
    would_help: bool
    is_flat: bool
    """Whether the last step surely gained little. With few images, neither may hold."""
    gainers: list[tuple[str, float]]
    """The classes whose F1 rose most in that step, and by how much."""


def scores_of(predictions: Sequence[Target], dataset: Dataset, scorer: Scorer[Any]) -> Scores:
    for image, (prediction, sample) in enumerate(zip(predictions, dataset.splits["train"], strict=True)):
        scorer.add(image, prediction, sample.target)
    return scorer.scores(np.full(len(dataset.classes), -np.inf))


def learning_curve(
    features: Floats, dataset: Dataset, whole: Scores, new_scorer: Callable[[], Scorer[Any]]
) -> LearningCurve | None:
    """`whole` are the scores with one fold. Every point is scored on all training images, so the steps are paired."""
    samples = dataset.splits["train"]
    folds = [count for count in _FOLDS if len(samples) >= count * _FEWEST_IN_A_FOLD]
    if len(folds) < 2:
        return None
    steps = [*(scores_of(out_of_fold(features, dataset, count), dataset, new_scorer()) for count in folds[:-1]), whole]
    points = np.array(
        [(len(samples) // count, one.summary[whole.headline]) for count, one in zip(folds, steps, strict=True)]
    )
    clusters, sign = [one.cluster for one in samples], -1 if new_scorer().lower_is_better else 1
    gain, *longer = (paired_differences(whole, one, clusters).get(whole.headline) for one in steps[-2::-1])
    little = LITTLE_GAIN * (points[-1, 1] if sign < 0 else 1)
    is_flat = gain is not None and max(sign * gain.low, sign * gain.high) < little
    # One doubling is often within noise. Several tell more, if the last has its share of their gain.
    would_help = gain is not None and any(
        one and one.beyond_noise and 0 < sign * one.value <= 2 * doublings * sign * gain.value
        for doublings, one in enumerate([gain, *longer], 1)
    )
    rises = whole.per_class["f1"] - steps[-2].per_class["f1"] if "f1" in whole.per_class else np.zeros(0)
    return LearningCurve(whole.headline, points, gain, would_help, is_flat, gainers(dataset.classes, rises))


def gainers(classes: Sequence[str], gains: NDArray[np.number]) -> list[tuple[str, float]]:
    """The few classes that gain most, if they gain at all."""
    gains = np.nan_to_num(gains)
    return [(classes[i], float(gains[i])) for i in np.argsort(-gains, kind="stable")[:_MOST_NAMED] if gains[i] >= 0.005]


def mixed_pairs(scores: Scores) -> list[tuple[str, str, float]]:
    """Pairs of classes that are taken for each other in both directions, with the share of their images that are."""
    if scores.confusion is None or len(scores.classes) < 2:
        return []
    counts = scores.confusion[: len(scores.classes), : len(scores.classes)]
    mixed, support = np.triu(counts + counts.T, 1), counts.sum(1)
    shares = mixed / (support[:, None] + support).clip(min=1) * (mixed >= _LEAST_MIXED) * (counts * counts.T > 0)
    pairs = sorted(np.argwhere(shares >= _LEAST_MIXED_SHARE).tolist(), key=lambda pair: -shares[*pair])
    return [(scores.classes[i], scores.classes[j], float(shares[i, j])) for i, j in pairs[:_MOST_NAMED]]
