"""Whether more labels would help, by how much better a model does on its training images than on others."""

from typing import NamedTuple

import numpy as np

from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.out_of_fold import LITTLE_GAIN, gainers
from cv_pipeline.scoring.scores import Scores

_LEAST_SUPPORT = 5


class Gap(NamedTuple):
    headline: str
    trained: float
    held_out: float
    would_help: bool
    is_flat: bool
    is_reversed: bool
    """Whether it does clearly worse on its training images, as it does with wrong labels there."""
    is_solved: bool
    gainers: list[tuple[str, float]]
    """The classes whose F1 is furthest below that on the training images, and by how much."""


def generalisation_gap(trained: Scores, held_out: Evaluation) -> Gap | None:
    scores, name = held_out.scores, held_out.scores.headline
    if not scores.are_shares or name not in held_out.intervals or np.isnan(trained.summary[name]):
        return None
    ours, theirs = float(trained.summary[name]), float(scores.summary[name])
    is_flat = ours - theirs < LITTLE_GAIN
    gaps = np.where(scores.per_class["support"] >= _LEAST_SUPPORT, trained.per_class["f1"] - scores.per_class["f1"], 0)
    low, high = held_out.intervals[name]
    return Gap(
        name,
        ours,
        theirs,
        would_help=not is_flat and ours > high,
        is_flat=is_flat,
        is_reversed=ours < min(low, theirs - LITTLE_GAIN),
        is_solved=theirs > 1 - LITTLE_GAIN,
        gainers=gainers(scores.classes, gaps),
    )
