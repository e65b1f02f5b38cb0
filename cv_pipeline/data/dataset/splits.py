"""Making the splits that a data set lacks, such that a training image stays one as the set grows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from cv_pipeline.data.dataset.duplicates import natural_order
from cv_pipeline.ops.components import DisjointSets
from cv_pipeline.records import SPLITS, Sample
from cv_pipeline.targets import Values

_ENOUGH_IMAGES, _ENOUGH_IF_SHARED = 10, 20
"""For a class to be sure of each split. Where an image has many classes, fewer would hold out too many images."""
_MAJOR_SHARE = 0.05
"""Of all labels. In a tiny set, such a class is sure of each split, as far as its images go."""
_LEAST_TRAINING_SHARE = 0.4


@dataclass(eq=False)
class _Unit:
    """Images that must share a split."""

    name: str
    split: str = "train"
    is_free: bool = True
    known_as: str | None = None
    """It may go into this split or an earlier one."""
    images: Counter[int | None] = field(default_factory=Counter)
    """Of each class, and under None of all."""


def drawn_split(name: str, shares: Mapping[str, float], seed: int) -> str:
    """By a hash of an image's bytes or its group's name. The two draw from opposite ends of its range."""
    lot = int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8]) / 2**64
    return "val" if lot < shares.get("val", 0) else "test" if 1 - lot < shares.get("test", 0) else "train"


def _units(samples: list[Sample], is_free: list[bool]) -> list[_Unit]:
    """Each sample's. Copies and groups share one. So do families, unless the data set or a model has parted them."""
    joined, first_with = DisjointSets(len(samples)), dict[str, int]()
    parted = {one.family for one, free in zip(samples, is_free, strict=True) if free and one.split}
    known_in = Counter(family for family, _ in {(one.family, one.known_as) for one in samples if one.known_as})
    for number, (one, free) in enumerate(zip(samples, is_free, strict=True)):
        is_parted = (not free and one.family in parted) or (one.known_as and known_in[one.family] > 1)
        for key in (f"copy {one.picture}", *([] if is_parted and not one.group else [one.tie])):
            joined.join(number, first_with.setdefault(key, number))
    units: dict[int, _Unit] = {}
    for number, one in enumerate(samples):
        unit = units.setdefault(joined.find(number), _Unit(one.tie))
        # A group's name sorts before any digest.
        unit.name = min(unit.name, one.tie)
        # Numbers have no classes to balance, and which of them are read must not move an image.
        unit.images.update((None, *(() if isinstance(one.target, Values) else one.target.counts())))
        unit.known_as = min(filter(None, (unit.known_as, one.known_as)), key=SPLITS.index, default=None)
        if one.split and not is_free[number]:
            unit.split = one.split if unit.is_free else min(unit.split, one.split, key=SPLITS.index)
            unit.is_free = False
    found = [units[joined.find(number)] for number in range(len(samples))]
    for one, unit in zip(samples, found, strict=True):
        # What the data set itself calls a training image is not moved into a split that the data set brought.
        if one.split == "train" and not unit.is_free:
            unit.split = "train"
    return found


def _major_classes(units: list[_Unit]) -> dict[int | None, list[_Unit]]:
    """Those that must reach every split, with their units. The rarest come first, and None for all images last."""
    members, totals = defaultdict(list), Counter[int | None]()
    for unit in units:
        totals.update(unit.images)
        for label in unit.images:
            members[label].append(unit)
    labels = totals.total() - totals[None]
    enough = min(_ENOUGH_IMAGES if labels <= totals[None] else _ENOUGH_IF_SHARED, _MAJOR_SHARE * labels)
    major = (label for label in members if totals[label] >= enough or label is None)
    return {label: members[label] for label in sorted(major, key=lambda label: (label is None, totals[label]))}


def _correct(units: list[_Unit], shares: Mapping[str, float]) -> None:
    """Fill the gaps that the draw left. `units` are in name order.

    A split gets the last-named units. They are either the ones it got before the set grew, or new ones.
    """
    major = _major_classes(units)
    held = Counter((label, unit.split) for unit in units for label in unit.images)

    def move(unit: _Unit, split: str, *, is_lacking: bool) -> bool:
        """The last of a major class in a split leaves it only for an earlier split that is lacking."""
        if not unit.is_free or SPLITS.index(split) > SPLITS.index(unit.known_as or "test"):
            return False
        comes_first = is_lacking and SPLITS.index(split) < SPLITS.index(unit.split)
        if not comes_first and any(label in major and held[label, unit.split] == 1 for label in unit.images):
            return False
        held.subtract((label, unit.split) for label in unit.images)
        held.update((label, split) for label in unit.images)
        unit.split = split
        return True

    def fill(split: str, label: int | None, share: float, candidates: list[_Unit]) -> None:
        there = sum(unit.images[label] for unit in major[label] if unit.split == split)
        wanted = max(1, share * sum(unit.images[label] for unit in major[label]))
        for unit in candidates:
            if there >= wanted:
                return
            there += (
                unit.images[label]
                if unit.split != split and move(unit, split, is_lacking=not there or split == "train")
                else 0
            )

    if units:
        fill("train", None, _LEAST_TRAINING_SHARE, sorted(units, key=lambda unit: -unit.images[None]))
    for label, members in major.items():
        fill("train", label, 0, members)
        half = sum(unit.images[label] for unit in members) / 2
        for split, share in shares.items():
            # A class first borrows from the other held-out split. A group that is most of it comes last.
            spare = sorted(
                members, key=lambda one: (one.images[label] <= half, (one.split == "train") == (label is None))
            )
            fill(split, label, share / 2 if label is None else 0, spare[::-1])


def make_splits(samples: list[Sample], shares: Mapping[str, float], seed: int) -> list[Sample]:
    """Put samples without a split into train, and draw "val" and "test" from train at their `shares`.

    A sample whose copy, relative or group has a fixed place joins it. One that a model knows goes where it was then.
    """
    shares = {split: share for split, share in shares.items() if share}
    if not shares and all(sample.split for sample in samples):
        return samples
    is_free = [one.split is None or (one.split == "train" and not one.pinned) for one in samples]
    units = _units(samples, is_free)
    in_order = sorted(range(len(samples)), key=lambda number: natural_order(samples[number]))
    distinct = list(dict.fromkeys(units[number] for number in in_order))
    for unit in distinct:
        if unit.is_free:
            unit.split = unit.known_as or drawn_split(unit.name, shares, seed)
            unit.split = unit.split if unit.split in shares else "train"
        elif unit.known_as and SPLITS.index(unit.known_as) < SPLITS.index(unit.split):
            unit.split = "train"
    _correct(distinct, shares)
    return [
        one._replace(split=unit.split) if free else one for one, unit, free in zip(samples, units, is_free, strict=True)
    ]
