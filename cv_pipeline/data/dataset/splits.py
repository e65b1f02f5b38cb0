"""Making the splits that a data set lacks."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from cv_pipeline.ops.components import connected_groups
from cv_pipeline.records import SPLITS, Sample
from cv_pipeline.targets import Values


def _lot(unit: str, seed: int) -> float:
    """A place in [0, 1). It follows from an image's bytes or its group's name, so new neighbours change nothing."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{unit}".encode()).digest()[:8]) / 2**64


def _units(samples: list[Sample]) -> list[str]:
    """For each sample, a name for all that must share its split: its copies, and its group."""
    if not any(sample.group for sample in samples):
        return [sample.picture for sample in samples]
    first_with: dict[str, int] = {}
    # A group's name sorts before any digest, and so names its unit.
    keys = [(f" {sample.group}" if sample.group else sample.picture, sample.picture) for sample in samples]
    links = [(number, first_with.setdefault(key, number)) for number, pair in enumerate(keys) for key in pair]
    joined = connected_groups(len(samples), links).tolist()
    names: dict[int, str] = {}
    for name, unit in sorted((name, unit) for (name, _), unit in zip(keys, joined, strict=True)):
        names.setdefault(unit, name)
    return [names[unit] for unit in joined]


def _strata(classes: Mapping[str, set[int]]) -> list[list[str]]:
    """The units, grouped by the rarest class in each."""
    units_with = Counter(index for present in classes.values() for index in present)
    strata = defaultdict(list)
    for unit, present in classes.items():
        strata[min(present, key=lambda index: (units_with[index], index), default=None)].append(unit)
    return list(strata.values())


def _how_many(drawn: int, size: int, share: float) -> int:
    """The draw stands unless it is below half or above twice the share, which happens only to small classes."""
    return max(min(drawn, math.ceil(2 * share * size)), math.ceil(share * size / 2)) if size >= 3 else drawn


def make_splits(samples: list[Sample], shares: Mapping[str, float], seed: int) -> list[Sample]:
    """Put samples without a split into train, and draw "val" and "test" from train at their `shares`.

    A sample whose copy or group has a fixed place joins it.
    """
    units = _units(samples)
    # A table that places every image in train or test still leaves validation to be drawn from its train.
    lacking = set(shares) - {sample.split for sample in samples}
    is_free = [
        sample.split is None or (sample.split == "train" and ("val" in lacking or not sample.pinned))
        for sample in samples
    ]
    places: dict[str, str] = {}
    classes: dict[str, set[int]] = defaultdict(set)
    for sample, unit, free in zip(samples, units, is_free, strict=True):
        if free:
            # Numbers have no classes to balance, and which of them are read must not move an image.
            classes[unit].update(() if isinstance(sample.target, Values) else sample.target.counts())
        elif sample.split:
            places[unit] = min(places.get(unit, sample.split), sample.split, key=SPLITS.index)
    # What the data set itself calls a training image is not moved into a split that the data set brought.
    places |= {
        unit: "train" for sample, unit in zip(samples, units, strict=True) if sample.split == "train" and unit in places
    }

    for stratum in _strata({unit: present for unit, present in classes.items() if unit not in places}):
        lots = sorted((_lot(unit, seed), unit) for unit in stratum)
        # The two draw from opposite ends, so that one's share does not move the other's images.
        for split, candidates in (("val", lots), ("test", [(1 - lot, unit) for lot, unit in reversed(lots)])):
            if share := shares.get(split):
                left = [unit for _, unit in candidates if unit not in places][:-1]
                places |= dict.fromkeys(
                    left[: _how_many(sum(lot < share for lot, _ in candidates), len(stratum), share)], split
                )
    return [
        one._replace(split=places.get(unit, "train")) if free else one
        for one, unit, free in zip(samples, units, is_free, strict=True)
    ]
