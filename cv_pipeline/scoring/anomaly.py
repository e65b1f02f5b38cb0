"""Scores for anomalies: the AUROC of images and of pixels, and the precision and recall of bad images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import logit

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.roc import auroc, weighted_auroc
from cv_pipeline.scoring.scores import Estimates, Scores, ScoringOptions
from cv_pipeline.scoring.thresholds import USUAL_FALSE_REJECTS, choose_fail_threshold, minimum_of
from cv_pipeline.targets import Anomaly, Decoding, Label

_FEWEST_BAD = 10
"""A few defects say little of how faint the next will be."""
_FEWEST_TO_DOUBT, _MOST_GLARING = 8, 0.05
_GLARING_LOGITS, _GLARING_SPREADS = 2.5, 4


def _glaring(good_scores: Floats) -> Integers:
    """The few that lie so far above the rest that they are surely of bad images, and must not lift the threshold."""
    if len(logits := logit(good_scores.clip(1e-9, 1 - 1e-9))) < _FEWEST_TO_DOUBT:
        return np.zeros(0, np.int64)
    low, high = np.quantile(logits, (0.25, 0.75))
    highest = np.argsort(-logits)[: math.ceil(_MOST_GLARING * len(logits))]
    return np.asarray(highest[logits[highest] > high + max(_GLARING_LOGITS, _GLARING_SPREADS * (high - low))])


class AnomalyScorer(ClassificationScorer):
    headline = "auroc"

    def __init__(self, classes: Sequence[str], options: ScoringOptions) -> None:
        super().__init__(classes, options)
        self.histogram = np.zeros((2, 256), np.int64)
        """Of the heat maps' levels, at good pixels and at bad ones."""

    @classmethod
    def untuned(cls, dataset: Dataset, positive: int | None) -> Decoding:
        return Decoding(positive=1)

    def add(self, image: int, prediction: Anomaly, truth: Anomaly) -> None:  # type: ignore[override]
        assert prediction.peak is not None
        scores = np.array([1 - prediction.peak, prediction.peak])
        self.rows[image] = Label(int(prediction.is_bad), scores), int(truth.is_bad)
        if prediction.odds is not None and (truth.checksum is not None or not truth.is_bad):
            slots = 256 * truth.pixels().astype(np.uint16) + np.asarray(prediction.heat())
            self.histogram += np.bincount(slots.ravel(), minlength=512)[:512].reshape(2, 256)

    def defect_scores(self, good: int | None) -> list[float | None]:
        return super().defect_scores(0)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.histogram += other.histogram

    def tune(self, decoding: Decoding) -> Decoding:
        (truth, _, scores), options = self._columns(), self.options
        assert scores is not None
        if truth.sum() < _FEWEST_BAD and not truth.all() and options.false_rejects is None and not minimum_of(options):
            options = replace(options, false_rejects=USUAL_FALSE_REJECTS)
        counted = np.ones(len(truth), bool)
        counted[np.flatnonzero(truth == 0)[_glaring(scores[truth == 0, 1])]] = False
        threshold, rule = choose_fail_threshold(scores[counted, 1], truth[counted] == 1, options)
        return replace(decoding.at_threshold(threshold), fail_rule=rule)

    def scores(self, thresholds: Floats) -> Scores:
        of_labels, (truth, _, scores) = super().scores(thresholds), self._columns()
        assert scores is not None
        of_images = weighted_auroc(scores[:, 1], truth == 1)

        def statistic(weights: Floats) -> Estimates:
            per_class, has_bad = of_labels.statistic(weights).per_class, weights @ truth > 0
            of_bad = {name: float(np.nan_to_num(both[1])) if has_bad else np.nan for name, both in per_class.items()}
            return Estimates({"auroc": of_images(weights), **of_bad}, per_class)

        of_pixels = {"pixel_auroc": auroc(*self.histogram)} if self.histogram[1].any() else {}
        summary = {**statistic(np.ones(len(truth))).summary, **of_pixels}
        # Three of each fall into perfect order by chance once in twenty times.
        is_proven = summary["auroc"] == 1 and np.bincount(truth).min() >= 3
        return replace(
            of_labels,
            per_class={name: column for name, column in of_labels.per_class.items() if name != "threshold"},
            summary=summary,
            guessing=None if is_proven else ("auroc", 0.5),
            describe_badness=lambda _: "a wrong verdict",
            suspicion="how far the score lies on the wrong side",
            costs=list,
            statistic=statistic,
        )
