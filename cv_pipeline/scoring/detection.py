"""Scores for boxes. Precision, recall, the confusion matrix and the error kinds all come from one set of matches."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring import box_findings
from cv_pipeline.scoring.box_errors import KINDS, sort_errors
from cv_pipeline.scoring.matching import Matches, match
from cv_pipeline.scoring.scores import (
    Curve,
    Estimates,
    Scorer,
    Scores,
    class_mean,
    count_confusion,
    curve,
    margins,
    mean_rates,
    rates,
)
from cv_pipeline.scoring.thresholds import choose_thresholds, threshold_column
from cv_pipeline.targets import Decoding, Instances


def _maps(precision: Floats, support: NDArray[np.number]) -> dict[str, float]:
    return {"map": class_mean(precision.mean(0), support), "map_50": class_mean(precision[0], support)}


_GUESSED_MAP = 0.005
"""Boxes at random places give next to none."""


class DetectionScorer(Scorer[tuple[Instances, Instances]]):
    headline = "map"
    _matched: tuple[Matches, Floats] | None = None

    def add(self, image: int, prediction: Instances, truth: Instances) -> None:
        self.rows[image], self._matched = (prediction, truth), None

    def _match(self) -> tuple[Matches, Floats]:
        self._matched = self._matched or match(self.ordered_rows(), len(self.classes), self.options.ious)
        return self._matched

    def tune(self, decoding: Decoding) -> Decoding:
        matches, _ = self._match()
        hit, counts = matches.at(self.options.ious[0])
        support = matches.support(len(self.classes))
        thresholds = choose_thresholds(
            matches.scores[counts], matches.found.labels[counts], hit[counts], support, self.options
        )
        return replace(decoding, thresholds=tuple(thresholds.tolist()))

    def scores(self, thresholds: Floats) -> Scores:
        matches, precision = self._match()
        size, iou, labels = len(self.classes), self.options.ious[0], matches.found.labels
        kept = matches.scores >= thresholds[labels]
        errors = sort_errors(matches, kept, iou)
        hits = labels[errors.hits]
        true_side = np.concatenate([hits, errors.taken_for % (size + 1), matches.truth.labels[errors.missed]])
        found_side = np.concatenate([hits, labels[errors.wrong], np.full(len(errors.missed), size)])
        confusion = count_confusion(true_side, found_side, size + 1)
        totals = margins(confusion, size)

        def counts_at(overlap: float) -> Callable[[Floats], tuple[Any, Any, Any]]:
            hit, counted = (np.flatnonzero(chosen & kept) for chosen in matches.at(overlap))

            def weighted(weights: Floats) -> tuple[Any, Any, Any]:
                found, predicted = (
                    np.bincount(labels[boxes], weights[matches.found_image[boxes]], size) for boxes in (hit, counted)
                )
                return found, matches.support(size, weights), predicted

            return weighted

        average_precision, counts_of = cache(partial(matches.average_precision, size)), counts_at(iou)

        def statistic(weights: Floats) -> Estimates:
            precisions, counts = average_precision()(weights), counts_of(weights)
            per_class = {**rates(*counts), "ap": precisions.mean(0), "ap_50": precisions[0]}
            return Estimates({**_maps(precisions, counts[1]), **mean_rates(*counts)}, per_class)

        summary = {**_maps(precision, totals[1]), **mean_rates(*totals)}
        for other in self.options.ious[1:]:
            at_other = mean_rates(*counts_at(other)(np.ones(len(self.rows))))
            summary |= {f"{name}_{round(100 * other)}": value for name, value in at_other.items()}
        mistakes = np.concatenate([matches.found_image[errors.wrong], matches.truth_image[errors.missed]])
        return Scores(
            classes=self.classes,
            summary=summary,
            per_class={
                "support": totals[1],
                **rates(*totals),
                "ap": precision.mean(0),
                "ap_50": precision[0],
                "threshold": threshold_column(thresholds),
            },
            guessing=("map", _GUESSED_MAP),
            confusion=confusion,
            curves=self._curves(matches, totals[1]),
            badness=np.bincount(mistakes, minlength=len(self.rows)).astype(np.float64),
            describe_badness="false or missed boxes: {:.0f}".format,
            suspects=partial(box_findings.suspects, matches, errors),
            suspicion="the box's score",
            examples=partial(box_findings.examples, matches, errors),
            costs=partial(box_findings.costs, matches, precision, len(self.rows)),
            statistic=statistic,
            labelled=np.column_stack([matches.truth_image, matches.truth.labels])[~matches.truth.ignored],
            predicted=np.column_stack([matches.found_image, labels])[kept],
            errors={
                **dict(zip(KINDS, np.bincount(errors.kinds, minlength=len(KINDS)).tolist(), strict=True)),
                "missed": len(errors.missed),
            },
            settings={
                "iou": iou,
                "max_boxes": matches.max_boxes,
                "false_boxes_outside_map": int(totals[2][totals[1] == 0].sum()),
            },
        )

    def _curves(self, matches: Matches, support: Integers) -> dict[int, Curve]:
        hit, counts = matches.at(self.options.ious[0])
        order = np.flatnonzero(counts)[np.argsort(-matches.scores[counts], kind="stable")]
        ranked = {index: order[matches.found.labels[order] == index] for index in np.flatnonzero(support).tolist()}
        return {
            index: curve(hit[boxes].cumsum(), np.arange(1, len(boxes) + 1), matches.scores[boxes], support[index])
            for index, boxes in ranked.items()
        }
