"""Multi-label scores: any number of classes an image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.findings import Cost, Example, heaviest_first
from cv_pipeline.scoring.scores import (
    Estimates,
    Scorer,
    Scores,
    class_costs,
    class_mean,
    curve,
    mean_rates,
    rates,
    ratio,
)
from cv_pipeline.scoring.thresholds import choose_thresholds, threshold_column
from cv_pipeline.targets import Decoding, Tags


def _running_totals(scores: Floats, truth: NDArray[np.bool_]) -> tuple[Integers, Integers, Floats]:
    """Hits and predictions as the threshold falls, and the scores that it passes. Equal scores cross it together."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    return truth[order].cumsum()[ends], ends + 1, scores[order][ends]


def _examples(truth: NDArray[np.bool_], predicted: NDArray[np.bool_], scores: NDArray[Any]) -> Iterator[Example]:
    for image, index in np.argwhere(truth | predicted).tolist():
        score = float(scores[image, index])
        if not predicted[image, index]:
            yield Example(image, "missed", index, None, 1 - score)
        elif truth[image, index]:
            yield Example(image, "right", index, index, score)
        else:
            yield Example(image, "background", None, index, score)


def _suspects(truth: NDArray[np.bool_], predicted: NDArray[np.bool_], scores: Floats) -> list[Example]:
    wrong = heaviest_first(_examples(truth & ~predicted, predicted & ~truth, scores))
    return list({one.image: one for one in reversed(wrong)}.values())


def _costs(hits: Integers, support: Integers, found: Integers) -> list[Cost]:
    now = mean_rates(hits, support, found)["f1"]
    mended = {"background": (hits, support, hits), "missed": (support, support, found + support - hits)}
    return [
        *class_costs("f1", rates(hits, support, found)["f1"], support),
        *(Cost(kind, "f1", mean_rates(*counts)["f1"] - now) for kind, counts in mended.items()),
    ]


class MultilabelScorer(Scorer[tuple[Tags, Tags]]):
    headline = "f1"

    def add(self, image: int, prediction: Tags, truth: Tags) -> None:
        self.rows[image] = prediction, truth

    def _columns(self) -> tuple[NDArray[np.bool_], Floats | None]:
        """(images, classes) the truth, and the scores if every prediction has them."""
        rows, size = self.ordered_rows(), len(self.classes)
        truth = np.stack([true.present for _, true in rows])
        scores = [prediction.scores for prediction, _ in rows if prediction.scores is not None]
        # The classes that only a model has come last.
        truth = np.pad(truth, ((0, 0), (0, size - truth.shape[1])))
        return truth, np.stack(scores) if len(scores) == len(rows) else None

    def tune(self, decoding: Decoding) -> Decoding:
        truth, scores = self._columns()
        assert scores is not None
        labels = np.tile(np.arange(len(self.classes)), len(truth))
        thresholds = choose_thresholds(scores.ravel(), labels, truth.ravel(), truth.sum(0), self.options)
        return replace(decoding, thresholds=tuple(thresholds.tolist()))

    def scores(self, thresholds: Floats) -> Scores:
        truth, scores = self._columns()
        predicted = np.stack([prediction.confident(thresholds).present for prediction, _ in self.ordered_rows()])
        per_image = np.stack([truth & predicted, truth, predicted], 1)
        hits, support, found = totals = per_image.sum(0)
        wrong = truth != predicted

        def statistic(weights: Floats) -> Estimates:
            counts = np.einsum("i,ijk->jk", weights, per_image)
            means = mean_rates(*counts)
            return Estimates({"f1": means["f1"], **means}, rates(*counts))

        summary = {
            **statistic(np.ones(len(truth))).summary,
            "micro_f1": float(ratio(2 * hits.sum(), support.sum() + found.sum())),
            "exact_match": float(np.mean(~wrong.any(1))),
        }
        per_class = {"support": support, **rates(*totals)}
        curves = {}
        if scores is not None:
            per_class["ap"] = np.full(len(support), np.nan)
            for index in np.flatnonzero(support).tolist():
                running, count, passed = _running_totals(scores[:, index], truth[:, index])
                curves[index] = curve(running, count, passed, support[index])
                per_class["ap"][index] = np.diff(running, prepend=0) @ (running / count) / support[index]
            summary["mean_ap"] = class_mean(per_class["ap"], support)
            per_class["threshold"] = threshold_column(thresholds)
        return Scores(
            classes=self.classes,
            summary=summary,
            per_class=per_class,
            # Naming every class for every image.
            guessing=("f1", class_mean(2 * support / (support + len(wrong)), support)),
            curves=curves,
            badness=wrong.sum(1).astype(np.float64),
            describe_badness="false or missed classes: {:.0f}".format,
            suspects=list if scores is None else partial(_suspects, truth, predicted, scores),
            suspicion="how far the class's score is from its label",
            examples=partial(_examples, truth, predicted, predicted if scores is None else scores),
            costs=partial(_costs, hits, support, found),
            statistic=statistic,
            labelled=np.argwhere(truth),
            predicted=np.argwhere(predicted),
        )
