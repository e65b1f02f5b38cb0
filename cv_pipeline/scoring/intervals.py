"""Bootstrap intervals over images, for one model's scores and for the difference between two."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.scores import Scores, Statistic

RESAMPLES = 400
MOST_IMAGES = 5000


class Difference(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


def _bootstrap(statistic: Statistic, count: int, whole: dict[str, float]) -> dict[str, tuple[float, float]]:
    """95% percentile intervals. A larger set is sampled, and the spread shrunk to its size around its own score."""
    rng = np.random.default_rng(0)
    images = np.sort(rng.permutation(count)[:MOST_IMAGES])
    size, weighted = len(images), statistic(images)
    draws = [
        weighted(np.bincount(rng.integers(size, size=size), minlength=size).astype(np.float64))
        for _ in range(RESAMPLES)
    ]
    intervals = {}
    for name, sampled in weighted(np.ones(size)).items():
        values = np.array([draw[name] for draw in draws])
        if np.isfinite(sampled) and np.isfinite(values).any():
            low, high = whole[name] + (np.nanpercentile(values, [2.5, 97.5]) - sampled) * np.sqrt(size / count)
            intervals[name] = float(low), float(high)
    return intervals


def intervals(scores: Scores) -> dict[str, tuple[float, float]]:
    found = _bootstrap(scores.statistic, len(scores.badness), scores.summary)
    if not scores.are_shares:
        return found
    return {name: (max(0.0, low), min(1.0, high)) for name, (low, high) in found.items()}


def paired_differences(first: Scores, second: Scores) -> dict[str, Difference]:
    """First minus second, with both scored on the same resampled images."""

    def statistic(images: Integers) -> Callable[[Floats], dict[str, float]]:
        ours, theirs = first.statistic(images), second.statistic(images)

        def weighted(weights: Floats) -> dict[str, float]:
            other = theirs(weights)
            return {name: value - other[name] for name, value in ours(weights).items()}

        return weighted

    whole = {name: value - second.summary[name] for name, value in first.summary.items() if name in second.summary}
    return {
        name: Difference(whole[name], *bounds)
        for name, bounds in _bootstrap(statistic, len(first.badness), whole).items()
    }
