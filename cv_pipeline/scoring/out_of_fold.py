"""What a linear probe on fixed features says of labels: each one's likelihood, and what more would gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.ops.ridge import probe_predictions
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.classification import fit_temperature
from cv_pipeline.scoring.intervals import Difference, paired_differences
from cv_pipeline.scoring.scores import Scorer, Scores
from cv_pipeline.targets import Label, Tags, Target, Values

_FOLDS = (8, 4, 2, 1)
FEWEST_IN_A_FOLD = 10
_LOGITS_PER_UNIT = 8
"""A probe's outputs lie from about 0 to 1. This brings the best temperature near 1."""
_MOST_NAMED, LITTLE_GAIN = 5, 0.02
_LEAST_MIXED_SHARE, _LEAST_MIXED = 0.25, 4


class LearningCurve(NamedTuple):
    """Of the probe, whose level is not a trained model's. Its slope is what tells."""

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


@dataclass(frozen=True)
class Probe:
    """Each row is a training image, or a region of one. Its scores number the rows as if they were images."""

    dataset: Dataset
    features: Floats
    """(N, C)"""
    labels: Sequence[Target]
    images: Integers
    """(N,) sorted, the image that each row is from."""
    new_scorer: Callable[[], Scorer[Any]]

    @classmethod
    def of_images(cls, dataset: Dataset, features: Floats, new_scorer: Callable[[], Scorer[Any]]) -> Self:
        labels = [one.target for one in dataset.splits["train"]]
        return cls(dataset, features, labels, np.arange(len(labels)), new_scorer)

    @cached_property
    def _columns(self) -> Floats:
        if self.dataset.kind is Values:
            values = np.ma.masked_invalid(self.dataset.values("train"))
            return np.asarray(np.where(values.mask, values.mean(0).filled(0), values.data))
        columns = np.zeros((len(self.labels), len(self.new_scorer().classes)))
        for row, label in enumerate(self.labels):
            columns[row, list(label.counts())] = 1
        return columns

    def _predicted(self, folds: int) -> list[Target]:
        """Each row from the other images in its fold, which is one of `folds` equal random parts."""
        outputs = np.zeros_like(columns := self._columns)
        for fold in np.array_split(np.random.default_rng(0).permutation(np.unique(self.images)), folds):
            rows = np.isin(self.images, fold)
            outputs[rows] = probe_predictions(self.features[rows], columns[rows], self.images[rows])
        if self.dataset.kind is Values:
            return list(map(Values, outputs))
        if self.dataset.kind is Tags:
            return [Tags(row >= 0.5, row.clip(0, 1)) for row in outputs]
        logits = _LOGITS_PER_UNIT * outputs
        scores = softmax(logits / fit_temperature(logits, columns.argmax(1)), axis=1).astype(np.float32)
        return [Label(int(row.argmax()), row) for row in scores]

    def _scored(self, predictions: Sequence[Target]) -> Scores:
        scorer = self.new_scorer()
        for row, pair in enumerate(zip(predictions, self.labels, strict=True)):
            scorer.add(row, *pair)
        return scorer.scores(np.full(len(scorer.classes), -np.inf))

    @cached_property
    def predictions(self) -> list[Target]:
        return self._predicted(1)

    @cached_property
    def scores(self) -> Scores:
        return self._scored(self.predictions)

    def learning_curve(self, name: str) -> LearningCurve | None:
        """Of the score with this `name`. Every point is scored on all the rows, so the steps are paired."""
        images, whole = len(np.unique(self.images)), self.scores
        folds = [count for count in _FOLDS if images >= count * FEWEST_IN_A_FOLD]
        if len(folds) < 2:
            return None
        steps = [*(self._scored(self._predicted(count)) for count in folds[:-1]), whole]
        points = np.array([(images // count, one.summary[name]) for count, one in zip(folds, steps, strict=True)])
        clusters = [self.dataset.splits["train"][image].cluster for image in self.images.tolist()]
        gain, *longer = (paired_differences(whole, one, clusters).get(name) for one in steps[-2::-1])
        sign = -1 if self.new_scorer().lower_is_better else 1
        little = LITTLE_GAIN * (points[-1, 1] if sign < 0 else 1)
        is_flat = gain is not None and max(sign * gain.low, sign * gain.high) < little
        # One doubling is often within noise. Several tell more, if the last has its share of their gain.
        would_help = gain is not None and any(
            one and one.beyond_noise and 0 < sign * one.value <= 2 * doublings * sign * gain.value
            for doublings, one in enumerate([gain, *longer], 1)
        )
        rises = whole.per_class["f1"] - steps[-2].per_class["f1"] if "f1" in whole.per_class else np.zeros(0)
        classes = self.dataset.classes
        return LearningCurve(name, points, gain, would_help, is_flat, gainers(classes, rises[: len(classes)]))


def gainers(classes: Sequence[str], gains: NDArray[np.number]) -> list[tuple[str, float]]:
    """The few classes that gain most, if they gain at all and there are others to choose from."""
    gains = np.nan_to_num(gains) * (len(classes) > 1)
    return [(classes[i], float(gains[i])) for i in np.argsort(-gains, kind="stable")[:_MOST_NAMED] if gains[i] >= 0.005]


def mixed_pairs(scores: Scores, classes: Sequence[str]) -> list[tuple[str, str, float]]:
    """Pairs of `classes` that are taken for each other in both directions, with the share of their labels that are."""
    if scores.confusion is None or len(classes) < 2:
        return []
    counts = scores.confusion[: len(classes), : len(classes)]
    mixed, support = np.triu(counts + counts.T, 1), counts.sum(1)
    shares = mixed / (support[:, None] + support).clip(min=1) * (mixed >= _LEAST_MIXED) * (counts * counts.T > 0)
    pairs = sorted(np.argwhere(shares >= _LEAST_MIXED_SHARE).tolist(), key=lambda pair: -shares[*pair])
    return [(classes[i], classes[j], float(shares[i, j])) for i, j in pairs[:_MOST_NAMED]]
