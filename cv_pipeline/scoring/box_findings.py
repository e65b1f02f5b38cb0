"""A detector's examples, suspect labels and costs, from the same matches as its scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.ops import boxes as box_ops
from cv_pipeline.scoring.box_errors import KINDS, BoxErrors, sort_errors
from cv_pipeline.scoring.findings import Cost, Example
from cv_pipeline.scoring.matching import COCO_IOUS, Matches
from cv_pipeline.scoring.scores import class_costs, class_mean

_SMALL_SHARE = 0.25
_LEAST_LOOSE_IOU, _FAINT_SCORE = 0.25, 0.1
_INDIRECT = 0.6
"""A factor on the suspicion of loose and spurious labels, as a model misplaces and misses more than it invents."""
_RENAMED_ODDS = 8
"""A factor on the odds of a box of another class, as a model invents objects far more often than it misnames one."""
_LEAST_SORTED_SCORE = 0.02
"""Fainter boxes are most of all boxes, and rank below nearly every hit."""


def _predicted(matches: Matches, boxes: Integers, kinds: list[str], labels: Integers) -> Iterator[Example]:
    found, images = matches.found[boxes], matches.found_image[boxes].tolist()
    true_classes = [None if label < 0 else label for label in labels.tolist()]
    scores = matches.scores[boxes].tolist()
    return map(Example, images, kinds, true_classes, found.labels.tolist(), scores, found.windows())


def _false(matches: Matches, errors: BoxErrors) -> Iterator[Example]:
    return _predicted(matches, errors.wrong, [KINDS[kind] for kind in errors.kinds], errors.taken_for)


def examples(matches: Matches, errors: BoxErrors) -> Iterator[Example]:
    yield from _predicted(matches, errors.hits, ["right"] * len(errors.hits), matches.found.labels[errors.hits])
    yield from _false(matches, errors)
    missed = matches.truth[errors.missed]
    columns = matches.truth_image[errors.missed].tolist(), missed.labels.tolist(), missed.xywh[:, 2:].prod(1).tolist()
    for image, label, area, window in zip(*columns, missed.windows(), strict=True):
        yield Example(image, "missed", label, None, area, window)


def suspects(matches: Matches, errors: BoxErrors) -> list[Example]:
    """Boxes on an object of another class, where nothing is labelled, or beside a label that nothing fits; and labels
    where the model sees nothing at all.

    A box that touches a label of its own class is never called unlabelled.
    """
    found, is_missed = [], np.isin(np.arange(len(matches.truth)), errors.missed)
    for box, one in zip(errors.wrong, _false(matches, errors), strict=True):
        own = slice(*matches.truth_image.searchsorted([one.image, one.image + 1]))
        is_alike = matches.truth.labels[own] == one.prediction
        overlaps = box_ops.iou(matches.found.xyxy[box], matches.truth.xyxy[own]) * is_alike
        if one.label is not None or (one.kind != "duplicate" and not overlaps.any()):
            found.append(one)
        elif overlaps.max() >= _LEAST_LOOSE_IOU and is_missed[label := own.start + overlaps.argmax()]:
            is_missed[label] = False
            found.append(one._replace(label=one.prediction, weight=_INDIRECT * one.weight))
    best, surest = np.zeros(len(matches.truth)), np.full(len(matches.truth), -1)
    near = matches.pairs.where(matches.pairs.values >= _LEAST_LOOSE_IOU)
    np.maximum.at(best, near.truth, matches.scores[near.found])
    near = near.where((matches.scores[near.found] == best[near.truth]) & (near.values >= COCO_IOUS[0]))
    surest[near.truth] = near.found
    # Under its threshold, a box of another class may still be all that the model sees there.
    rows = np.flatnonzero(is_missed & (surest >= 0))
    rows = rows[matches.found.labels[surest[rows]] != matches.truth.labels[rows]]
    rows = rows[~np.isin(surest[rows], [*errors.hits, *errors.wrong])]
    found += _predicted(matches, surest[rows], ["wrong_class"] * len(rows), matches.truth.labels[rows])
    size = matches.truth.labels.max(initial=0) + 1
    # A miss says the less, the more of its class the model misses.
    recall = 1 - np.bincount(matches.truth.labels[errors.missed], minlength=size) / matches.support(size)[:size].clip(
        min=1
    )
    unseen = np.flatnonzero(is_missed & (best < _FAINT_SCORE))
    for row, window in zip(unseen.tolist(), matches.truth[unseen].windows(), strict=True):
        label = int(matches.truth.labels[row])
        weight = _INDIRECT * float(recall[label] * (1 - best[row] / _FAINT_SCORE))
        found.append(Example(int(matches.truth_image[row]), "missed", label, None, weight, window))
    return [_weighed(one) for one in found if one.weight >= _FAINT_SCORE]


def _weighed(one: Example) -> Example:
    if one.kind != "wrong_class":
        return one
    return one._replace(weight=_RENAMED_ODDS * one.weight / (_RENAMED_ODDS * one.weight + 1 - one.weight))


def costs(matches: Matches, precision: Floats, images: int, score: str) -> list[Cost]:
    """What mAP would gain without each kind of mistake, after TIDE (Bolya et al., 2020), but at all of COCO's overlaps.

    `precision` is the (COCO_IOUS, classes) AP.
    """
    size, first = precision.shape[1], matches.ious.index(COCO_IOUS[0])
    support, partner = matches.support(size), matches.partner
    now = class_mean(precision.mean(0), support)

    def gain(*, false: NDArray[np.bool_] | bool = False, objects: NDArray[np.bool_] | bool = False) -> float:
        """Without some boxes where they are `false`, and without some `objects` and the boxes that found them."""
        ignored = matches.truth.ignored | objects
        excused = matches.excused | np.where(partner < 0, false, np.append(ignored, False)[partner])
        mended = replace(matches, truth=replace(matches.truth, ignored=ignored), excused=excused)
        after = mended.average_precision(size)(np.ones(images)).mean(0)
        # A class with no object left has lost all its misses. If they were merely small, it drops out.
        return (
            class_mean(np.where(np.isnan(after) & (support > 0) & (false is False), 1, after), mended.support(size))
            - now
        )

    found = [
        *class_costs(score, precision.mean(0), support),
        Cost("loose", score, class_mean(precision[0], support) - now),
    ]
    errors, boxes = (
        sort_errors(matches, matches.scores >= _LEAST_SORTED_SCORE, COCO_IOUS[0]),
        np.arange(len(matches.found)),
    )
    for number, kind in enumerate(KINDS):
        found.append(Cost(kind, score, gain(false=np.isin(boxes, errors.wrong[errors.kinds == number]))))
    found.append(Cost("missed", score, gain(objects=~np.isin(np.arange(len(matches.truth)), partner[first]))))
    if support.any():
        true_sides, found_sides = (np.sqrt(one.xywh[:, 2:].prod(1)) for one in (matches.truth, matches.found))
        side = float(np.quantile(true_sides[~matches.truth.ignored], _SMALL_SHARE).round())
        found.append(Cost("small", score, gain(false=found_sides < side, objects=true_sides < side), size=side))
    return found
