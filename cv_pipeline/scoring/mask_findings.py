"""A segmenter's examples and costs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.ops.components import Components
from cv_pipeline.scoring.findings import Cost, Example
from cv_pipeline.scoring.mask_objects import ObjectMatches
from cv_pipeline.scoring.scores import class_costs, class_mean, confused_pairs, margins, ratio

_SMALL_SIDE = 32
"""COCO's limit for a small object."""
_MOSTLY = 0.5


def iou(hits: NDArray[np.number], support: NDArray[np.number], predicted: NDArray[np.number]) -> Floats:
    return ratio(hits, support + predicted - hits)


class ImageFindings(NamedTuple):
    objects: list[Example]
    """The largest object that is mostly missed, and the largest that is mostly false."""
    cells: NDArray[np.int32]
    """(N, 3) a label, a prediction, and the pixels that have both."""
    lost_in_small: Floats
    """(classes,) the pixels of small objects that get another class."""

    @classmethod
    def of(
        cls, image: int, confusion: Integers, truth: Components, matches: ObjectMatches, is_object: NDArray[np.bool_]
    ) -> "ImageFindings":
        """`is_object` is for each of the 256 values of a mask."""
        objects = []
        for kind, side, right in (("missed", truth, matches.covered), ("background", matches.found, matches.on_truth)):
            areas = side.areas * (is_object[side.labels] & (right < _MOSTLY * side.areas))
            if areas[largest := int(areas.argmax())]:
                label, window = int(side.labels[largest]), side.window(largest)
                labelled, predicted = (label, None) if kind == "missed" else (None, label)
                objects.append(Example(image, kind, labelled, predicted, float(areas[largest]), window))
        is_small = is_object[truth.labels] & (truth.areas < _SMALL_SIDE**2)
        lost = np.bincount(truth.labels, (truth.areas - matches.covered) * is_small, 256)[: len(confusion)]
        cells = np.column_stack([np.argwhere(confusion), confusion[confusion > 0]]).astype(np.int32)
        return cls(objects, cells, lost.astype(np.float64))


def examples(images: Sequence[ImageFindings]) -> Iterator[Example]:
    for image, one in enumerate(images):
        yield from one.objects
        for label, found, pixels in one.cells.tolist():
            yield Example(image, "right" if label == found else "wrong_class", label, found, pixels)


def costs(confusion: Integers, images: Sequence[ImageFindings]) -> list[Cost]:
    hits, support, predicted = margins(confusion, len(confusion))
    now = iou(hits, support, predicted)

    def gain(mended: NDArray[np.number], taken_back: NDArray[np.number] | int) -> float:
        """Once some pixels of each class are right, and some that were wrongly given to it are gone."""
        after = iou(hits + mended, support, predicted + mended - taken_back)
        return class_mean(after, support) - class_mean(now, support)

    found = class_costs("miou", now, support)
    # By each class's share, or only the large classes would ever be named.
    for pair in confused_pairs(np.rint(1e6 * confusion / support.clip(min=1)[:, None]).astype(np.int64)):
        between = np.zeros_like(confusion)
        between[pair, pair[::-1]] = confusion[pair, pair[::-1]]
        found.append(Cost("pair", "miou", gain(between.sum(1), between.sum(0)), pair))
    lost = np.sum([one.lost_in_small for one in images], 0)
    return [*found, Cost("small", "miou", gain(lost, 0), size=_SMALL_SIDE)]
