"""Relatives: video frames, bursts, altered copies and other views of one thing. A family of them shares a split."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cv_pipeline.console import progress_bar
from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.data.dataset.duplicates import natural_order
from cv_pipeline.data.dataset.look_alikes import look_alikes, patterns
from cv_pipeline.data.dataset.related_names import linked_by_name
from cv_pipeline.images import UnreadableImage, sketches
from cv_pipeline.ops.components import DisjointSets
from cv_pipeline.parallel import chunks, parallel_map
from cv_pipeline.records import SPLITS, Sample

_LEAST_AGREEMENT = 0.22
"""Unrelated photos stay under 0.1, and two shots of one scene reach 0.2 or more."""
_LEAST_PATIENCE, _PATIENCE_SHARE, _PATIENCE_FOR_A_FIND = 128, 0.01, 2
"""In pairs that only look alike. The search goes on for as long as it finds enough relatives among them."""
_PAIRS_AT_A_TIME = 32
_SMALL_FAMILY = 8
_SCENE_SHARE, _MOST_SHARE, _PIECE_SHARE = 0.25, 0.85, 0.04
"""Of a class's images: from which a family may be a fixed camera's, from which it is cut, and a piece's size."""


class Link(NamedTuple):
    first: int
    second: int
    gap: float
    """1 minus the similarity of their sketches."""


def _linked_by_picture(pictures: Sequence[Sample], wanted: list[int], root: Path) -> Iterator[Link]:
    """The closest first. Pairs that others connect already are not compared."""
    from cv_pipeline.data.dataset.alignment import SIDE, Detail, agreement, detail_of

    @lru_cache(maxsize=1024)
    def detail(number: int, turn: int) -> Detail:
        return detail_of(pictures[number].read(root, SIDE), turn)

    def agrees(pair: tuple[Sequence[int], int, float]) -> bool:
        (first, second), turn, _ = pair
        try:
            return agreement(detail(first, turn), detail(second, 0)) >= _LEAST_AGREEMENT
        except UnreadableImage:
            return False

    joined, patience = DisjointSets(len(pictures)), max(_LEAST_PATIENCE, _PATIENCE_SHARE * len(pictures))
    pairs = zip(*look_alikes(sketches(one.header for one in pictures), np.array(wanted)), strict=True)
    with progress_bar("Looking for relatives", None, unit=" pairs") as bar:
        for chunk in chunks((pair for pair in pairs if not joined.together(*pair[0])), _PAIRS_AT_A_TIME):
            for ((first, second), _, similarity), is_related in zip(chunk, parallel_map(agrees, chunk), strict=True):
                patience += _PATIENCE_FOR_A_FIND if is_related else -1
                if is_related:
                    joined.join(first, second)
                    yield Link(int(first), int(second), 1 - float(similarity))
            bar.update(len(chunk))
            if patience <= 0:
                return


class _Sizes:
    """Families' sizes, as shares of each class and of all pictures."""

    def __init__(self, pictures: Sequence[Sample]) -> None:
        self.classes = [(None, *one.target.counts()) for one in pictures]
        self.totals = self.counts(range(len(pictures)))

    def counts(self, members: Sequence[int]) -> Counter[int | None]:
        return Counter(label for member in members for label in self.classes[member])

    def exceed(self, counts: Counter[int | None], share: float) -> bool:
        return any(count > max(_SMALL_FAMILY, share * self.totals[label]) for label, count in counts.items())


def _families(count: int, links: Sequence[Link]) -> list[list[int]]:
    """Those with two members or more."""
    joined, members = DisjointSets(count), defaultdict(list)
    for link in links:
        joined.join(link.first, link.second)
    for number in sorted({number for link in links for number in link[:2]}):
        members[joined.find(number)].append(number)
    return list(members.values())


def _without_shared_scenes(links: list[Link], pictures: Sequence[Sample], sizes: _Sizes) -> list[Link]:
    """All that a fixed camera sees looks alike. There, only a pair that is far closer than most is related."""
    usual_gap = np.full(len(pictures), np.inf)
    for members in (one for one in _families(len(pictures), links) if len(one) > _SMALL_FAMILY):
        is_mixed = any(pictures[members[0]].target.contradicts(pictures[one].target) for one in members)
        if is_mixed or sizes.exceed(sizes.counts(members), _SCENE_SHARE):
            vectors = patterns(sketches(pictures[one].header for one in members))
            usual_gap[members] = np.quantile(1 - vectors @ vectors[:: -(-len(members) // 64)].T, 0.25, axis=1)
    # By the square: where most pairs differ much, as in a video that moves, every link stands.
    return [link for link in links if link.gap < 2 * min(usual_gap[link.first], usual_gap[link.second]) ** 2]


def _too_large(families: list[list[int]], sizes: _Sizes) -> Iterator[list[int]]:
    """Those that leave a class too little for all the splits."""
    counts, units = [sizes.counts(one) for one in families], sizes.totals.copy()
    for family in counts:
        units.subtract({label: count - 1 for label, count in family.items()})
    for members, family in zip(families, counts, strict=True):
        is_scarce = any(units[label] < len(SPLITS) and count > _SMALL_FAMILY for label, count in family.items())
        if is_scarce or sizes.exceed(family, _MOST_SHARE):
            yield members


def _pieces(families: list[list[int]], links: list[Link], sizes: _Sizes) -> dict[int, int]:
    """For each member of a family that is cut, the first of its piece. It is cut at its weakest links."""
    counts = {member: sizes.counts([member]) for members in _too_large(families, sizes) for member in members}
    joined = DisjointSets(len(sizes.classes))
    for link in (one for one in links if one.first in counts):
        first, second = joined.find(link.first), joined.find(link.second)
        if first != second and not sizes.exceed(both := counts[first] + counts[second], _PIECE_SHARE):
            counts[joined.join(first, second)] = both
    return {member: joined.find(member) for member in counts}


def with_families(
    samples: list[Sample], root: Path, cache_dir: Path, *, may_be_drawn: bool
) -> tuple[list[Sample], list[tuple[str, str]]]:
    """Give each sample's `family` its first `picture`. Also gives the pairs of related pictures, the closest first.

    Unless a split `may_be_drawn` from the training images, it does not matter which of those are related.
    """
    ordered = sorted(samples, key=natural_order)
    pictures = list({one.picture: one for one in ordered if one.picture == one.header.digest}.values())
    if len(pictures) < 2:
        return [one._replace(family=one.picture) for one in samples], []
    held_out = {one.picture for one in samples if one.split != "train"}
    wanted = [number for number, one in enumerate(pictures) if may_be_drawn or one.picture in held_out]
    key = fingerprint([], "relatives", wanted, [one.picture for one in pictures], pictures[0].rendering)
    found = [Link(*one) for one in remembered(cache_dir, key, lambda: list(_linked_by_picture(pictures, wanted, root)))]
    sizes, number_of = _Sizes(pictures), {one.picture: number for number, one in enumerate(pictures)}
    numbers = [number_of[one.picture] for one in ordered]
    named = (Link(numbers[first], numbers[second], 1) for first, second in linked_by_name(ordered))
    links = [*_without_shared_scenes(found, pictures, sizes), *named]
    families = _families(len(pictures), links)
    family_of = {member: pictures[members[0]].picture for members in families for member in members}
    piece_of = {member: pictures[first].picture for member, first in _pieces(families, links, sizes).items()}
    places = (number_of[one.picture] for one in samples)
    return (
        [
            one._replace(family=family_of.get(at, one.picture), piece=piece_of.get(at))
            for one, at in zip(samples, places, strict=True)
        ],
        [(pictures[first].picture, pictures[second].picture) for first, second, _ in links if first != second],
    )
