"""What became of each box that is not a hit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Integers
from cv_pipeline.ops import boxes as box_ops
from cv_pipeline.scoring.matching import Matches

KINDS = ("wrong_class", "poor_localisation", "duplicate", "background")
_TOUCHING = 0.1


class BoxErrors(NamedTuple):
    wrong: Integers
    """The numbers of the predicted boxes that count and are no hit."""
    kinds: Integers
    """Each one's place in KINDS."""
    taken_for: Integers
    """For a wrong class, the true class; otherwise -1."""
    missed: Integers
    """The numbers of the true boxes that no prediction of any class is paired with."""
    hits: Integers
    """The numbers of the predicted boxes that are right."""


def sort_errors(matches: Matches, kept: NDArray[np.bool_], iou: float) -> BoxErrors:
    """Pair what matching within classes left over, across classes and best score first, then name the rest."""
    hit, counts = matches.at(iou)
    found, truth = matches.found, matches.truth
    free = ~truth.ignored
    free[matches.partner[matches.ious.index(iou)][hit & kept]] = False
    wrong = np.flatnonzero(kept & counts & ~hit)
    wrong = wrong[np.lexsort((-matches.scores[wrong], matches.found_image[wrong]))]
    kinds, taken_for = np.full(len(wrong), KINDS.index("background")), np.full(len(wrong), -1)

    images, starts = np.unique(matches.found_image[wrong], return_index=True)
    for image, places in zip(images, np.split(np.arange(len(wrong)), starts[1:]), strict=False):
        boxes = np.arange(*matches.truth_image.searchsorted([image, image + 1]))
        boxes = boxes[~truth.ignored[boxes]]
        if not len(boxes):
            continue
        overlap = box_ops.iou(found.xyxy[wrong[places], None], truth.xyxy[boxes])
        same_class = found.labels[wrong[places], None] == truth.labels[boxes]
        kinds[places[overlap.max(1) >= _TOUCHING]] = KINDS.index("poor_localisation")
        kinds[places[overlap.max(1) >= iou]] = KINDS.index("duplicate")
        across = overlap * ~same_class
        for row in np.flatnonzero(across.max(1) >= iou):
            best = (across[row] * free[boxes]).argmax()
            if across[row, best] >= iou and free[boxes[best]]:
                free[boxes[best]] = False
                kinds[places[row]], taken_for[places[row]] = KINDS.index("wrong_class"), truth.labels[boxes[best]]
    return BoxErrors(wrong, kinds, taken_for, np.flatnonzero(free), np.flatnonzero(hit & kept))
