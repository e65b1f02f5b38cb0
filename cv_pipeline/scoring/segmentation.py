"""Scores for masks, from one confusion matrix over all the pixels of a split, and from their connected objects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.images import Pixels
from cv_pipeline.ops.components import Components
from cv_pipeline.scoring import mask_findings
from cv_pipeline.scoring.findings import Example
from cv_pipeline.scoring.mask_findings import ImageFindings
from cv_pipeline.scoring.mask_objects import match_objects, tune_two_classes
from cv_pipeline.scoring.scores import (
    Estimates,
    ExclusiveScorer,
    Scores,
    ScoringOptions,
    class_mean,
    curve,
    margins,
    mean_rates,
    one_in,
    rates,
    ratio,
)
from cv_pipeline.scoring.thresholds import threshold_column
from cv_pipeline.targets import VOID, Decoding, Mask
from cv_pipeline.targets.mask_decoding import grid

_BINS = 100
CONFIDENT = 0.9


class _Row(NamedTuple):
    totals: Integers
    """(3, classes) hits, true pixels and predicted pixels."""
    suspect: Example | None
    peak: float | None
    objects: Integers | None = None
    """(3, classes) the same for objects."""
    findings: ImageFindings | None = None


class SegmentationScorer(ExclusiveScorer[_Row]):
    headline = "miou"

    def __init__(self, classes: Sequence[str], options: ScoringOptions) -> None:
        super().__init__(classes, options)
        self.confusion = np.zeros((len(classes), len(classes)), np.int64)
        self.histogram = np.zeros((len(classes), 2, _BINS), np.int64)
        """How often each class's score falls in each bin, at pixels of other classes and at its own."""

    def add(self, image: int, prediction: Mask, truth: Mask) -> None:
        size, true_pixels = len(self.classes), truth.pixels()
        pairs = true_pixels.astype(np.uint16) * size + prediction.pixels()
        confusion = np.bincount(pairs.ravel(), minlength=size * size)[: size * size].reshape(size, size)
        self.confusion += confusion
        suspect = None
        if prediction.logits is not None:
            labels = true_pixels[grid(*true_pixels.shape)]
            scores = softmax(prediction.logits[:, *grid(*prediction.logits.shape[1:])][:, labels != VOID], axis=0)
            suspect = self._add_scores(image, np.nan_to_num(scores), labels[labels != VOID].astype(np.int64))
        objects = self._objects(image, prediction.pixels(), true_pixels, confusion) if self.options.with_objects else ()
        self.rows[image] = _Row(np.stack(margins(confusion, size)), suspect, prediction.peak, *objects)

    def _objects(
        self, image: int, predicted: Pixels, true_pixels: Pixels, confusion: Integers
    ) -> tuple[Integers, ImageFindings]:
        truth, is_object = Components.of(true_pixels), np.arange(256) < len(self.classes)
        is_object[VOID if self.options.background is None else self.options.background] = False
        matches = match_objects(predicted, true_pixels, truth, self.options.ious[0])
        sides = matches.found.labels[matches.hit], truth.labels, matches.found.labels
        counts = np.stack([np.bincount(labels, minlength=256) * is_object for labels in sides])
        return counts[:, : len(self.classes)], ImageFindings.of(image, confusion, truth, matches, is_object)

    def tune_ahead(self, decoding: Decoding, pairs: Iterable[tuple[Mask, Mask]]) -> Decoding:
        return decoding if decoding.positive is None else tune_two_classes(pairs, decoding, self.options)

    def defect_scores(self, good: int | None) -> list[float | None]:
        return [row.peak for row in self.ordered_rows()]

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.confusion += other.confusion
        self.histogram += other.histogram

    def _add_scores(self, image: int, scores: Floats, labels: Integers) -> Example | None:
        """`scores` is (classes, points)."""
        size = len(self.classes)
        classes = np.arange(size)[:, None]
        slots = (2 * classes + (classes == labels)) * _BINS + (scores * _BINS).astype(np.int64).clip(max=_BINS - 1)
        self.histogram += np.bincount(slots.ravel(), minlength=self.histogram.size).reshape(self.histogram.shape)
        predicted = scores.argmax(0)
        doubted = (predicted != labels) & (scores.max(0) > CONFIDENT)
        if doubted.sum() < 3:
            return None
        pairs = np.bincount(labels[doubted] * size + predicted[doubted])
        return Example(image, "wrong_class", *divmod(int(pairs.argmax()), size), float(pairs.max() / len(labels)))

    def scores(self, thresholds: Floats) -> Scores:
        rows = self.ordered_rows()
        per_image = np.stack([row.totals for row in rows])
        hits, support, predicted = totals = margins(self.confusion, len(self.classes))

        def statistic(weights: Floats) -> Estimates:
            counts = np.einsum("i,ijk->jk", weights, per_image)
            iou = mask_findings.iou(*counts)
            return Estimates(
                {"miou": class_mean(iou, counts[1]), **mean_rates(*counts)}, {**rates(*counts), "iou": iou}
            )

        others, own = self.histogram[:, :, ::-1].cumsum(2).transpose(1, 0, 2)
        bins = np.arange(_BINS)[::-1] / _BINS
        scores = Scores(
            classes=self.classes,
            summary={
                **statistic(np.ones(len(rows))).summary,
                "pixel_accuracy": float(ratio(hits.sum(), support.sum())),
            },
            per_class={"support": support, **rates(*totals), "iou": mask_findings.iou(hits, support, predicted)},
            guessing=("miou", one_in(support)),
            confusion=self.confusion,
            curves={
                i: curve(own[i], own[i] + others[i], bins, own[i, -1]) for i in np.flatnonzero(own[:, -1]).tolist()
            },
            badness=np.nan_to_num(1 - ratio(per_image[:, 0].sum(1), per_image[:, 1].sum(1))),
            describe_badness="{:.2%} of the pixels are wrong".format,
            suspects=partial(list, [row.suspect for row in rows if row.suspect]),
            suspicion=f"the share of the image where the model gives that other class a probability over {CONFIDENT}",
            background=self.options.background,
            statistic=statistic,
            labelled=np.argwhere(per_image[:, 1]),
            predicted=np.argwhere(per_image[:, 2]),
        )
        if np.isfinite(thresholds).any():
            scores.per_class["threshold"] = threshold_column(thresholds)
        return self._with_objects(scores, rows) if self.options.with_objects else scores

    def _with_objects(self, scores: Scores, rows: list[_Row]) -> Scores:
        per_image = np.stack([row.objects for row in rows if row.objects is not None])
        totals, empty = per_image.sum(0), ~per_image[:, 1].any(1)
        alarms, foreground = per_image[empty, 2].sum(1), np.arange(len(self.classes)) != self.options.background
        shared = self.confusion[np.ix_(foreground, foreground)].sum()
        union = self.confusion.sum() - self.confusion[np.ix_(~foreground, ~foreground)].sum()
        of_objects, findings = rates(*totals), [row.findings for row in rows if row.findings]
        return replace(
            scores,
            summary={
                **scores.summary,
                "foreground_iou": np.nan if foreground.all() else float(ratio(shared, union)),
                **{f"object_{name}": value for name, value in mean_rates(*totals).items()},
            },
            per_class={
                **scores.per_class,
                "objects": totals[1],
                **{f"object_{name}": of_objects[name] for name in ("precision", "recall")},
            },
            examples=partial(mask_findings.examples, findings),
            costs=partial(mask_findings.costs, self.confusion, findings),
            settings={
                "iou": self.options.ious[0],
                "empty_images": int(empty.sum()),
                "false_alarm_images": int(np.count_nonzero(alarms)),
                "false_alarms": int(alarms.sum()),
            },
        )
