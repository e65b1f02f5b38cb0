"""Matching predicted objects to the truth by COCO's protocol, with any similarity, and the AP that follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.similarity import Pairs
from cv_pipeline.targets import Instances
from cv_pipeline.targets.instances import MIN_SCORE

COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_RECALLS = np.linspace(0, 1, 101)


def _joined(images: Sequence[Instances]) -> tuple[Instances, Integers]:
    """All the boxes as one, and the image of each."""
    boxes = Instances.concatenate([replace(one, fields={}) for one in images])
    return boxes, np.repeat(np.arange(len(images)), [len(boxes) for boxes in images])


@dataclass(frozen=True)
class Matches:
    """A split's boxes in image order. Better scores match first, so dropping low scores changes no other match."""

    found: Instances
    found_image: Integers
    truth: Instances
    truth_image: Integers
    pairs: Pairs
    """The best prediction's first, and of those the most alike first."""
    ious: tuple[float, ...]
    partner: Integers
    """(ious, found) the number of the matched true box, or -1."""
    excused: NDArray[np.bool_]
    """(ious, found) true for a box on an ignore region, which is neither right nor wrong."""
    in_map: NDArray[np.bool_]
    """(found,) true for the boxes that mAP counts."""
    max_boxes: int

    @property
    def scores(self) -> Floats:
        assert self.found.scores is not None
        return self.found.scores

    def at(self, iou: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which boxes are hits, and which count at all."""
        level = self.ious.index(iou)
        return (self.partner[level] >= 0) & ~self.excused[level], ~self.excused[level]

    def support(self, num_classes: int, image_weights: Floats | None = None) -> NDArray[np.number]:
        wanted = ~self.truth.ignored
        weights = None if image_weights is None else image_weights[self.truth_image[wanted]]
        return np.bincount(self.truth.labels[wanted], weights, num_classes)

    def average_precision(self, num_classes: int) -> Callable[[Floats], Floats]:
        """A function from a weight for each image to (COCO_IOUS, classes) AP.

        A bootstrap draws weights hundreds of times, so the sorting and matching are done once, here.
        """
        order = np.flatnonzero(self.in_map)
        order = order[np.lexsort((-self.scores[order], self.found.labels[order]))]
        by_class = np.split(order, self.found.labels[order].searchsorted(np.arange(1, num_classes)))
        levels = [self.at(iou) for iou in COCO_IOUS]
        ranked = [
            (
                self.found_image[boxes],
                [(np.flatnonzero(hit[boxes]), np.flatnonzero(~counts[boxes])) for hit, counts in levels],
            )
            for boxes in by_class
        ]

        def weighted(weights: Floats) -> Floats:
            support = self.support(num_classes, weights)
            result = np.full((len(levels), num_classes), np.nan)
            for index in np.flatnonzero(support):
                box_images, places = ranked[index]
                box_weights = weights[box_images]
                seen = box_weights.cumsum()
                for level, (hits, excused) in enumerate(places):
                    found = box_weights[hits].cumsum()
                    counted = seen[hits]
                    if len(excused):
                        counted = counted - np.append(0, box_weights[excused].cumsum())[excused.searchsorted(hits)]
                    best_ahead = np.maximum.accumulate((found / np.maximum(counted, 1))[::-1])[::-1]
                    reached = (found / support[index]).searchsorted(_RECALLS)
                    result[level, index] = best_ahead[reached[reached < len(hits)]].sum() / len(_RECALLS)
            return result

        return weighted


def _greedy(pairs: Pairs, least: float, is_reusable: NDArray[np.bool_], count: int) -> Integers:
    """Each prediction's partner or -1, from `pairs` in the order in which they get their turn."""
    partner, taken, reusable = dict[int, int](), set[int](), set(np.flatnonzero(is_reusable).tolist())
    close = pairs.values >= min(least, 1 - 1e-10)
    for found, truth in zip(pairs.found[close].tolist(), pairs.truth[close].tolist(), strict=True):
        if found not in partner and (truth not in taken or truth in reusable):
            partner[found] = truth
            taken.add(truth)
    partners = np.full(count, -1)
    partners[list(partner)] = list(partner.values())
    return partners


def match(
    images: Sequence[tuple[Instances, Instances]], alike: Sequence[Pairs], extra_ious: Sequence[float], most: int = 100
) -> Matches:
    """From each image's (prediction, truth) and their `Pairs`.

    AP counts the `most` best predictions of a class in an image, or as many as any image has objects.
    """
    (found, found_image), (truth, truth_image) = (_joined(side) for side in zip(*images, strict=True))
    scores, is_crowd = found.scores, truth.ignored
    assert scores is not None
    # An object without a labelled point cannot be scored, but it excuses one prediction.
    truth = replace(truth, ignored=np.concatenate([one.unscored for _, one in images]))
    starts = [owners.searchsorted(np.arange(len(images))) for owners in (found_image, truth_image)]
    shifted = (
        (one.found + first, one.truth + second, one.values) for one, first, second in zip(alike, *starts, strict=True)
    )
    pairs = Pairs(*map(np.concatenate, zip(*shifted, strict=True)))
    # The best scores first. Each takes the most alike object that is free, and an ignored one only if there is none.
    pairs = pairs.where(
        np.lexsort((-pairs.truth, -pairs.values, truth.ignored[pairs.truth], pairs.found, -scores[pairs.found]))
    )
    same_class = pairs.where(found.labels[pairs.found] == truth.labels[pairs.truth])
    ious = tuple(sorted({*COCO_IOUS, *extra_ious}))
    partner = np.stack([_greedy(same_class, iou, is_crowd, len(found)) for iou in ious])

    most, groups = max(most, *(len(one) for _, one in images)), found.labels * len(images) + found_image
    order, ranks = np.lexsort((-scores, groups)), np.empty(len(found), np.int64)
    ranks[order] = np.arange(len(found)) - groups[order].searchsorted(groups[order])
    excused, in_map = np.append(truth.ignored, False)[partner], (scores >= MIN_SCORE) & (ranks < most)
    return Matches(found, found_image, truth, truth_image, pairs, ious, partner, excused, in_map, most)
