"""Scores for boxes. Precision, recall, the confusion matrix and the error kinds all come from one set of matches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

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
    ScoringOptions,
    class_mean,
    count_confusion,
    curve,
    margins,
    mean_rates,
    rates,
)
from cv_pipeline.scoring.similarity import Pairs, box_iou, rotated_iou
from cv_pipeline.scoring.thresholds import choose_thresholds, threshold_column
from cv_pipeline.targets import Decoding, Instances

_GUESSED_MAP = 0.005
"""Boxes at random places give next to none."""


class DetectionScorer(Scorer[tuple[Instances, Instances]]):
    """A subclass matches the objects by something other than their boxes."""

    headline = "map"
    map_name: ClassVar[str] = "map"
    overlap: ClassVar[str] = "IoU"
    most_counted: ClassVar[int] = 100
    further_ious: ClassVar[tuple[float, ...]] = ()

    def __init__(self, classes: Sequence[str], options: ScoringOptions) -> None:
        super().__init__(classes, options)
        self.pairs: dict[int, Pairs] = {}
        self._matched: Matches | None = None

    def similarity(self, found: Instances, truth: Instances) -> Floats:
        return box_iou(found, truth)

    def add(self, image: int, prediction: Instances, truth: Instances) -> None:
        self.rows[image], self._matched = (prediction, truth), None
        self.pairs[image] = Pairs.of(prediction, truth, self.similarity, min(self.options.ious))

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.pairs, self._matched = self.pairs | other.pairs, None

    def matches(self) -> Matches:
        if self._matched is None:
            pairs, ious = [self.pairs[image] for image in sorted(self.rows)], (*self.options.ious, *self.further_ious)
            self._matched = match(self.ordered_rows(), pairs, ious, self.most_counted)
        return self._matched

    def defect_scores(self, good: int | None) -> list[float | None]:
        return [found.defect_score(good) for found, _ in self.ordered_rows()]

    def box_map(self) -> float:
        rows = [(replace(found, fields={}), replace(truth, fields={})) for found, truth in self.ordered_rows()]
        matches = match(rows, [Pairs.of(*row, box_iou, 0.5) for row in rows], ())
        precision = matches.average_precision(len(self.classes))(np.ones(len(rows)))
        return class_mean(precision.mean(0), matches.support(len(self.classes)))

    def _maps(self, precision: Floats, support: NDArray[np.number]) -> dict[str, float]:
        means = (class_mean(one, support) for one in (precision.mean(0), precision[0]))
        return dict(zip((self.map_name, f"{self.map_name}_50"), means, strict=True))

    def tune(self, decoding: Decoding) -> Decoding:
        matches = self.matches()
        hit, counts = matches.at(self.options.ious[0])
        support = matches.support(len(self.classes))
        thresholds = choose_thresholds(
            matches.scores[counts], matches.found.labels[counts], hit[counts], support, self.options
        )
        return replace(decoding, thresholds=tuple(thresholds.tolist()))

    def scores(self, thresholds: Floats) -> Scores:
        matches = self.matches()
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

        average_precision, counts_of = matches.average_precision(size), counts_at(iou)
        precision = average_precision(np.ones(len(self.rows)))

        def statistic(weights: Floats) -> Estimates:
            precisions, counts = average_precision(weights), counts_of(weights)
            per_class = {**rates(*counts), "ap": precisions.mean(0), "ap_50": precisions[0]}
            return Estimates({**self._maps(precisions, counts[1]), **mean_rates(*counts)}, per_class)

        summary = {**self._maps(precision, totals[1]), **mean_rates(*totals)}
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
            overlap=self.overlap,
            guessing=(self.map_name, _GUESSED_MAP),
            confusion=confusion,
            curves=self._curves(matches, totals[1]),
            badness=np.bincount(mistakes, minlength=len(self.rows)).astype(np.float64),
            describe_badness="false or missed boxes: {:.0f}".format,
            suspects=partial(box_findings.suspects, matches, errors),
            suspicion="the box's score, raised on a label of another class, and lowered for a loose or spurious one",
            examples=partial(box_findings.examples, matches, errors),
            costs=partial(box_findings.costs, matches, precision, len(self.rows), self.map_name),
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


class RotatedScorer(DetectionScorer):
    overlap = "rotated IoU"

    def similarity(self, found: Instances, truth: Instances) -> Floats:
        return rotated_iou(found, truth)
