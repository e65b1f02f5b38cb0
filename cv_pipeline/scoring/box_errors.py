"""What became of each box that is not a hit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Integers
from cv_pipeline.scoring.matching import Matches
from cv_pipeline.scoring.similarity import TOUCHING

KINDS = ("wrong_class", "poor_localisation", "duplicate", "background")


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

    place_of = np.full(len(found), -1)
    place_of[wrong] = np.arange(len(wrong))
    pairs = matches.pairs.where((place_of[matches.pairs.found] >= 0) & ~truth.ignored[matches.pairs.truth])
    kinds[place_of[pairs.found[pairs.values >= TOUCHING]]] = KINDS.index("poor_localisation")
    kinds[place_of[pairs.found[pairs.values >= iou]]] = KINDS.index("duplicate")
    across = pairs.where((pairs.values >= iou) & (found.labels[pairs.found] != truth.labels[pairs.truth]))
    for place, box in zip(place_of[across.found].tolist(), across.truth.tolist(), strict=True):
        if taken_for[place] < 0 and free[box]:
            free[box], kinds[place], taken_for[place] = False, KINDS.index("wrong_class"), truth.labels[box]
    return BoxErrors(wrong, kinds, taken_for, np.flatnonzero(free), np.flatnonzero(hit & kept))
