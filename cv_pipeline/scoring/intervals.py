"""95% intervals from a bootstrap over clusters of images, for one model's scores and for the difference of two.

A bootstrap only knows the kinds of image that were scored: from 15 right of 15 it gives 1 to 1. So each limit also
allows for one more cluster, wholly wrong or wholly right. For a plain share, that is Clopper-Pearson's interval.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.scores import Scores, ratio

_TAIL = 0.025
_RESAMPLES, _FEWEST_RESAMPLES, _MOST_RESAMPLED_IMAGES = 200, 50, 2_000_000
_MEAN_OF = {"miou": "iou"} | {f"{kind}map{at}": f"ap{at}" for kind in ("", "mask_", "keypoint_") for at in ("", "_50")}


class Intervals(NamedTuple):
    summary: dict[str, tuple[float, float]]
    per_class: dict[str, Floats]
    """(classes, 2)"""


class Difference(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


class _Spread(NamedTuple):
    value: Any
    bias: Any
    variance: Any


def _bootstrap(statistic: Callable[[Floats], Mapping[Any, Any]], clusters: Integers) -> dict[Any, _Spread]:
    """`clusters` number each image's from 0. An image with -1 does not count."""
    rng, count = np.random.default_rng(0), int(clusters.max()) + 1
    resamples = min(_RESAMPLES, max(_FEWEST_RESAMPLES, _MOST_RESAMPLED_IMAGES // len(clusters)))
    draws = [
        statistic(np.bincount(rng.integers(count, size=count), minlength=count + 1)[clusters].astype(np.float64))
        for _ in range(resamples)
    ]
    spreads = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name, value in statistic((clusters >= 0).astype(np.float64)).items():
            values = np.array([draw[name] for draw in draws])
            # The variance is itself an estimate, and gets two of its standard errors to spare.
            variance = np.nanvar(values, axis=0) * count / max(1, count - 1) * (1 + 2 * math.sqrt(2 / resamples))
            spreads[name] = _Spread(np.asarray(value), np.nanmean(values, axis=0) - value, variance)
    return spreads


def _numbered(clusters: Sequence[str | None]) -> Integers:
    number_of: dict[str, int] = {}
    return np.array([-1 if one is None else number_of.setdefault(one, len(number_of)) for one in clusters])


def _effective_counts(clusters: Integers, classes: Integers, size: int) -> Floats:
    """For each class, the number of equal clusters that would be worth as much as its own (Kish, 1965)."""
    cells, counts = np.unique(clusters * size + classes, return_counts=True)
    return ratio(np.bincount(cells % size, counts, size) ** 2, np.bincount(cells % size, counts**2, size))


def _effective_count(clusters: Integers) -> float:
    return float(_effective_counts(clusters[clusters >= 0], np.zeros_like(clusters[clusters >= 0]), 1)[0])


def _lower_limit(mean: Any, variance: Any, count: Any, reach: float) -> Floats:
    """Of a share, once a further cluster that scores 0 has taken `reach` × Beta(1, `count`) of it."""
    taken, taken_squared = reach / (count + 1), 2 * reach**2 / ((count + 1) * (count + 2))
    mean = np.clip(mean, 1e-12, 1)
    first, second = mean * (1 - taken), (variance + mean**2) * (1 - 2 * taken + taken_squared)
    # The beta distribution with these two moments.
    size = np.maximum(first * (1 - first) / (second - first**2) - 1, 1e-3)
    return np.asarray(betaincinv(first * size, (1 - first) * size, _TAIL))


def _of_share(spread: _Spread, count: Any, reach: float = 1) -> Floats:
    """A score such as mAP is biased on few images. The interval holds it both as it is, and corrected."""
    value, bias, variance = spread
    low = _lower_limit(value - np.maximum(bias, 0), variance, count, reach)
    high = 1 - _lower_limit(1 - value + np.minimum(bias, 0), variance, count, reach)
    return np.stack([np.minimum(low * (low >= 1e-3), value), np.maximum(high, value)], -1).round(9)


def _student(count: Any) -> Floats:
    return np.asarray(stdtrit(np.where(count >= 1.5, count - 1, np.nan), 1 - _TAIL))


def _of_error(spread: _Spread, count: Any, perfect: float) -> Floats:
    """Even on a log scale, as the sizes of errors are skewed."""
    distance = spread.value - perfect
    relative = np.sqrt(np.nan_to_num(ratio(spread.variance, distance**2)) + 1 / count**2)
    factor = np.exp(np.minimum(_student(count) * relative, 20))
    return np.sort(perfect + np.stack([distance / factor, distance * factor], -1))


def intervals(scores: Scores, clusters: Sequence[str]) -> Intervals:
    """`clusters` name each image's."""
    numbers, size = _numbered(clusters), len(scores.classes)
    count = _effective_count(numbers)
    labelled, predicted = (
        _effective_counts(numbers[pairs[:, 0]], pairs[:, 1], size) for pairs in (scores.labelled, scores.predicted)
    )

    def statistic(weights: Floats) -> dict[tuple[bool, str], Any]:
        parts = enumerate(scores.statistic(weights))
        return {(bool(place), name): value for place, part in parts for name, value in part.items()}  # type: ignore[attr-defined]

    def limits(name: str, spread: _Spread, own_count: Any, reach: float = 1) -> Floats:
        if scores.perfect is None:
            return _of_share(spread, own_count, reach)
        return _of_error(spread, own_count, scores.perfect.get(name, 0))

    spreads, found = _bootstrap(statistic, numbers), Intervals({}, {})
    for (is_per_class, name), spread in spreads.items():
        if is_per_class:
            found.per_class[name] = limits(name, spread, predicted if name == "precision" else np.fmax(labelled, 1))
            continue
        # In a mean over classes, the further cluster may matter most to the rarest of them.
        choices = [(count, 1.0)]
        if scores.are_shares and (True, _MEAN_OF.get(name, name)) in spreads and np.isfinite(labelled).any():
            choices.append((np.nanmin(labelled), 1 / np.isfinite(labelled).sum()))
        if scores.headline == "auroc" and np.isfinite(labelled).any():
            choices.append((np.nanmin(labelled), 1.0))
        low, high = limits(name, spread, *max(choices, key=lambda choice: choice[1] / (choice[0] + 1))).tolist()
        found.summary.update({name: (low, high)} if np.isfinite([low, high]).all() else {})
    return found


def share_interval(
    statistic: Callable[[Floats], float], clusters: Sequence[str], sides: NDArray[np.bool_] | None = None
) -> list[float] | None:
    """Of one score from 0 to 1. With the images on two `sides`, it is as sure as the smaller allows."""
    numbers = _numbered(clusters)
    count = np.nanmin(_effective_counts(numbers, 0 * numbers if sides is None else sides.astype(np.int64), 2))
    limits = _of_share(_bootstrap(lambda weights: {"": statistic(weights)}, numbers)[""], count)
    return limits.tolist() if np.isfinite(limits).all() else None


def _differences(
    statistic: Callable[[Floats], dict[str, float]], clusters: Sequence[str | None], *, are_shares: bool
) -> dict[str, Difference]:
    numbers, differences = _numbered(clusters), {}
    count = _effective_count(numbers)
    for name, (value, _, variance) in _bootstrap(statistic, numbers).items():
        # Half a cluster for either side (Agresti and Min, 2005), or a few that agree would prove anything.
        scale = 1 if are_shares else abs(value)
        margin = float(_student(count) * np.sqrt(variance + (scale / (count + 2)) ** 2))
        if are_shares and np.isfinite(value):
            margin = 2 if np.isnan(margin) else margin
            differences[name] = Difference(
                float(value), max(-1.0, float(value - margin)), min(1.0, float(value + margin))
            )
        elif np.isfinite(value + margin):
            differences[name] = Difference(float(value), float(value - margin), float(value + margin))
    return differences


def paired_differences(first: Scores, second: Scores, clusters: Sequence[str | None]) -> dict[str, Difference]:
    """First minus second, with both scored on the same resamples. An image with no cluster does not count."""

    def statistic(weights: Floats) -> dict[str, float]:
        theirs = second.statistic(weights).summary
        return {name: value - theirs[name] for name, value in first.statistic(weights).summary.items()}

    return _differences(statistic, clusters, are_shares=first.are_shares)


def share_difference(first: NDArray[np.bool_], second: NDArray[np.bool_], clusters: Sequence[str | None]) -> Difference:
    """The same for the shares of images that are true on either side."""
    gaps = first.astype(np.float64) - second
    return _differences(lambda weights: {"": weights @ gaps / weights.sum()}, clusters, are_shares=True)[""]
