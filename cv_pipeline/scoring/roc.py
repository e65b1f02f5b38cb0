"""How well a score parts good from bad, at every threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.scoring.scores import ratio


def auroc(good: NDArray[Any], bad: NDArray[Any]) -> float:
    """From how many of each have each score, in rising order. A tie counts half."""
    good = good.astype(np.float64)
    return float(ratio(bad @ (good.cumsum() - good / 2), good.sum() * bad.sum()))


def weighted_auroc(scores: Floats, is_bad: NDArray[np.bool_]) -> Callable[[Floats], float]:
    """As a function of how often each image counts."""
    ranks = np.unique(scores, return_inverse=True)[1]
    return lambda weights: auroc(np.bincount(ranks, weights * ~is_bad), np.bincount(ranks, weights * is_bad))


class TradeOff(NamedTuple):
    """From failing every image to failing none."""

    thresholds: Floats
    """Halfway between scores, so that rounding cannot move an image across."""
    false_rejects: Floats
    escapes: Floats

    @classmethod
    def of(cls, scores: Floats, is_bad: NDArray[np.bool_]) -> Self:
        levels, ranks = np.unique(scores, return_inverse=True)
        good, bad = (np.append(0, np.bincount(ranks, side).cumsum()) for side in (~is_bad, is_bad))
        edges = np.concatenate([[0], levels, [1 + 1e-6]])
        return cls((edges[1:] + edges[:-1]) / 2, 1 - ratio(good, good[-1]), ratio(bad, bad[-1]))
