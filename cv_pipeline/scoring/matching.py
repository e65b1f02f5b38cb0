"""Matching predicted boxes to the truth one to one, by the COCO protocol, and the average precision that follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.targets import Instances
from cv_pipeline.targets.instances import MIN_SCORE

COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_RECALLS = np.linspace(0, 1, 101)
_COCO_MAX_BOXES = 100


def _joined(images: Sequence[Instances]) -> tuple[Instances, Integers]:
    """All the boxes as one, and the image of each."""
    return Instances.concatenate(images), np.repeat(np.arange(len(images)), [len(boxes) for boxes in images])


@dataclass(frozen=True)
class Matches:
    """A split's boxes in image order. Better scores match first, so dropping low scores changes no other match."""

    found: Instances
    found_image: Integers
    truth: Instances
    truth_image: Integers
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


def match(
    pairs: Sequence[tuple[Instances, Instances]], num_classes: int, extra_ious: Sequence[float]
) -> tuple[Matches, Floats]:
    """From each image's (prediction, truth) to the matches and the (COCO_IOUS, classes) AP."""
    (found, found_image), (truth, truth_image) = (_joined(side) for side in zip(*pairs, strict=True))
    scores = found.scores
    assert scores is not None
    ious = tuple(sorted({*COCO_IOUS, *extra_ious}))
    max_boxes = max(_COCO_MAX_BOXES, *(len(boxes) for _, boxes in pairs))
    images = [{"id": image + 1, "width": 1, "height": 1} for image in range(len(pairs))]
    categories = [{"id": index + 1, "name": str(index)} for index in range(num_classes)]
    labelled = hotcoco.COCO.from_arrays(
        images, categories, truth_image + 1, truth.labels + 1, truth.xywh, iscrowd=truth.ignored
    )

    def evaluate(chosen: NDArray[np.bool_], at: Sequence[float], limit: int) -> hotcoco.COCOeval:
        rows = np.column_stack([found_image + 1, found.xywh, scores, found.labels + 1])[chosen]
        evaluation = hotcoco.COCOeval(labelled, labelled.load_res(rows), "bbox")
        settings = evaluation.params
        settings.iou_thrs, settings.max_dets = list(at), [limit]
        settings.area_rng, settings.area_rng_lbl = [[0, 1e18]], ["all"]
        evaluation.evaluate()
        return evaluation

    partner = np.full((len(ious), len(found)), -1, np.int32)
    excused, in_map = np.zeros(partner.shape, bool), scores >= MIN_SCORE
    for cell in filter(None, evaluate(np.ones(len(found), bool), ious, max(1, len(found))).eval_imgs):
        if boxes := [box_id - 1 for box_id in cell["dtIds"]]:
            partner[:, boxes], excused[:, boxes] = np.array(cell["dtMatches"]) - 1, cell["dtIgnore"]
            in_map[boxes[max_boxes:]] = False

    official = evaluate(in_map, COCO_IOUS, max_boxes)
    official.accumulate()
    assert official.eval is not None
    precision = np.asarray(official.eval["precision"])[..., 0, 0].mean(1)
    matches = Matches(
        found, found_image, truth, truth_image, ious, partner.astype(np.int64), excused, in_map, max_boxes
    )
    return matches, np.where(precision < 0, np.nan, precision)
