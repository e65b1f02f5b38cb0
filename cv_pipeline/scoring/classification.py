"""Scores for one class an image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import log_softmax, softmax

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.findings import Cost, Example
from cv_pipeline.scoring.scores import (
    Estimates,
    ExclusiveScorer,
    Scores,
    confused_pairs,
    count_confusion,
    curve,
    margins,
    mean_rates,
    one_in,
    rates,
)
from cv_pipeline.scoring.thresholds import choose_two_class_threshold, for_false_rejects, minimum_of, threshold_column
from cv_pipeline.targets import Decoding, Label

_TOP_5_FROM_CLASSES = 10
_CALIBRATION_BINS = 15


def fit_temperature(logits: Floats, truth: Integers) -> float:
    """The temperature with the least log loss (Guo et al., 2017).

    The labels are softened by one image's worth (Platt, 1999), or a flawless validation would drive it to 0.
    """
    from scipy.optimize import minimize_scalar

    doubt = 1 / (len(truth) + 2)

    def loss(log_temperature: float) -> float:
        log_scores = log_softmax(logits / np.exp(log_temperature), axis=1)
        return float(-(1 - doubt) * log_scores[np.arange(len(truth)), truth].mean() - doubt * log_scores.mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-2.5, 2.5), method="bounded").x))


def _examples(truth: Integers, predicted: Integers, scores: Floats | None) -> Iterator[Example]:
    for image, (label, found) in enumerate(zip(truth.tolist(), predicted.tolist(), strict=True)):
        score = 1.0 if scores is None else float(scores[image, found])
        yield Example(image, "right" if label == found else "wrong_class", label, found, score)


def _suspects(truth: Integers, predicted: Integers, scores: Floats) -> list[Example]:
    """The lower the given label's score, the likelier it is wrong, whichever other class wins."""
    wrong = (one for one in _examples(truth, predicted, scores) if one.kind != "right")
    return [one._replace(weight=1 - float(scores[one.image, one.label])) for one in wrong]


def _costs(confusion: Integers) -> list[Cost]:
    shares = confusion / confusion.sum()
    return [
        *(Cost("class", "accuracy", lost, (i,)) for i, lost in enumerate((shares.sum(1) - shares.diagonal()).tolist())),
        *(Cost("pair", "accuracy", shares[i, j] + shares[j, i], (i, j)) for i, j in confused_pairs(confusion)),
    ]


class ClassificationScorer(ExclusiveScorer[tuple[Label, int]]):
    headline = "accuracy"
    labels_images = True

    def add(self, image: int, prediction: Label, truth: Label) -> None:
        self.rows[image] = prediction, truth.index

    def _columns(self) -> tuple[Integers, Integers, Floats | None]:
        """The true classes, the predicted ones, and the scores if every prediction has them."""
        rows = self.ordered_rows()
        scores = [prediction.scores for prediction, _ in rows if prediction.scores is not None]
        predicted = np.array([prediction.index for prediction, _ in rows])
        return np.array([truth for _, truth in rows]), predicted, np.stack(scores) if len(scores) == len(rows) else None

    def defect_scores(self, good: int | None) -> list[float | None]:
        return [prediction.defect_score(good) for prediction, _ in self.ordered_rows()]

    def tune(self, decoding: Decoding) -> Decoding:
        truth, _, scores = self._columns()
        assert scores is not None
        logits = np.log(scores.astype(np.float64).clip(min=1e-45))
        temperature = fit_temperature(logits, truth) if self.options.calibrate else 1.0
        scores = softmax(logits / temperature, axis=1).astype(np.float32)
        for image, calibrated in zip(sorted(self.rows), scores, strict=True):
            self.rows[image] = replace(self.rows[image][0], scores=calibrated), self.rows[image][1]
        decoding = replace(decoding, temperature=decoding.temperature * temperature)
        if (positive := decoding.positive) is None:
            return decoding
        if self.options.false_rejects is not None and decoding.good == 1 - positive:
            threshold, rule = for_false_rejects(scores[truth != positive, positive], self.options.false_rejects)
        else:
            threshold = choose_two_class_threshold(scores[:, positive], truth == positive, self.options)
            rule = minimum_of(self.options) or "the best F1"
        return replace(decoding.at_threshold(threshold), fail_rule=rule * (decoding.good is not None))

    def scores(self, thresholds: Floats) -> Scores:
        truth, predicted, scores = self._columns()
        per_class = {}
        if np.isfinite(thresholds).any():
            predicted = np.array([prediction.confident(thresholds).index for prediction, _ in self.ordered_rows()])
            per_class["threshold"] = threshold_column(thresholds)
        size, right = len(self.classes), truth == predicted
        confusion = count_confusion(truth, predicted, max(size, 2))
        totals = margins(confusion, size)
        summary = {"accuracy": float(right.mean()), **mean_rates(*totals)}

        def statistic(weights: Floats) -> Estimates:
            columns = ((truth, weights * right), (truth, weights), (predicted, weights))
            counts = [np.bincount(labels, counted, size) for labels, counted in columns]
            return Estimates({"accuracy": weights @ right / weights.sum(), **mean_rates(*counts)}, rates(*counts))

        badness, curves = (~right).astype(np.float64), {}
        if scores is not None:
            true_score, top_score = scores[np.arange(len(truth)), truth], scores[np.arange(len(truth)), predicted]
            badness *= 2 - true_score.clip(0, 1)
            if size >= _TOP_5_FROM_CLASSES:
                # A tie counts against the truth, or a tool that lists only its best class would always score 1.
                summary["top5_accuracy"] = float(((scores >= true_score[:, None]).sum(1) <= 5).mean())
            bins = (top_score.clip(0, 1) * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
            summary["calibration_error"] = float(np.abs(np.bincount(bins, right - top_score)).sum() / len(truth))
            for index in np.flatnonzero(totals[1]).tolist():
                order = np.argsort(-scores[:, index])
                hits = (truth[order] == index).cumsum()
                curves[index] = curve(hits, np.arange(1, len(hits) + 1), scores[order, index], hits[-1])
        return Scores(
            classes=self.classes,
            summary=summary,
            per_class={"support": totals[1], **rates(*totals), **per_class},
            guessing=("recall", one_in(totals[1])),
            confusion=confusion,
            curves=curves,
            badness=badness,
            suspects=list if scores is None else partial(_suspects, truth, predicted, scores),
            suspicion="the probability that the model gives to all classes but the labelled one",
            examples=partial(_examples, truth, predicted, scores),
            costs=partial(_costs, confusion),
            statistic=statistic,
            labelled=np.column_stack([np.arange(len(truth)), truth]),
            predicted=np.column_stack([np.arange(len(truth)), predicted]),
        )
