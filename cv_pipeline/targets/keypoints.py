"""Each object's named points, and which of them change places in a mirror."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cv_pipeline.arrays import Floats, library_of
from cv_pipeline.drawing import Figure
from cv_pipeline.errors import InputError, some
from cv_pipeline.ops.boxes import around
from cv_pipeline.targets.fields import Array, Field, Move

HIDDEN, VISIBLE = 1, 2
"""As in COCO, where 0 is not labelled."""
COCO_POINTS = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)

_SIDE = re.compile(r"(?i:left|right|(?<![a-z])[lr](?![a-z]))|(?<![A-Z])(?:[LR][FHB]?|[FHB][LR])(?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_PROBE = 4.0
_MARGIN, _LEAST_MARGIN = 0.1, 8
LEAST_SHOWN_SCORE = 0.2


def _partners(name: str) -> Iterator[str]:
    """The name with all its `left` and `right` exchanged, and then with each `l` or `r` in turn."""
    yield re.sub("left|right", lambda side: _OTHER_SIDE[side[0]], name)
    yield from (name[:i] + _OTHER_SIDE[letter] + name[i + 1 :] for i, letter in enumerate(name) if letter in "lr")


def mirrored_by_name(names: Sequence[str]) -> tuple[int, ...] | None:
    """Each point's partner, from names such as `left_eye` or `paw_FR`. None unless all that have a side pair up."""
    number_of, found = {name.lower(): number for number, name in enumerate(names)}, []
    for own, name in enumerate(names):
        partners = {number_of.get(one, own) for one in _partners(name.lower())} - {own}
        if len(partners) > 1 or (not partners and _SIDE.search(name)):
            return None
        found.append(partners.pop() if partners else own)
    return None if found == list(range(len(names))) else tuple(found)


class Skeleton(NamedTuple):
    names: tuple[str, ...]
    mirrored: tuple[int, ...] | None = None
    """The point that each becomes in a mirror. None if that is unknown, and images must not be flipped."""
    is_single: bool = False
    """Whether the labels have no boxes, as each image shows one object."""


@dataclass(frozen=True, eq=False)
class Keypoints(Field):
    """`values` are (N, K, 3): x, y, and a label's visibility or a prediction's score. Unlabelled points lie at NaN."""

    skeleton: Skeleton
    areas: Array | None = None
    """(N,) of labelled objects, which scale OKS. NaN where the label gives none, and negative once it is mirrored."""

    def moved(self, move: Move) -> Self:
        """A small triangle goes along with each object, and tells whether `move` mirrors, and how it scales."""
        library = library_of(self.values)
        points = self.values[..., :2]
        known = (library.ones_like(points) * library.isfinite(points)).sum(-2).clip(min=1)
        middle = (library.nansum(points, -2) / known)[..., None, :]
        x, y = middle[..., :1], middle[..., 1:]
        triangle = [middle, library.concatenate([x + _PROBE, y], -1), library.concatenate([x, y + _PROBE], -1)]
        moved = move(library.concatenate([points, *triangle], -2))
        across, down = moved[..., -2, :] - moved[..., -3, :], moved[..., -1, :] - moved[..., -3, :]
        growth = (across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]) / _PROBE**2
        values = library.concatenate([moved[..., :-3, :], self.values[..., 2:]], -1)
        if self.skeleton.mirrored:
            swapped = library.stack([values[..., partner, :] for partner in self.skeleton.mirrored], -2)
            values = library.where(growth[..., None, None] < 0, swapped, values)
        return replace(self, values=values, areas=None if self.areas is None else self.areas * growth)

    def in_frame(self, size: tuple[int, int]) -> Self:
        """A labelled point beyond the edge is not labelled in this picture."""
        if self.areas is None:
            return self
        x, y, values = self.values[..., 0], self.values[..., 1], self.values + 0
        is_inside = (x >= 0) & (y >= 0) & (x <= size[0]) & (y <= size[1])
        values[..., 2] *= is_inside
        return replace(self, values=values)

    def named(self, names: Sequence[str]) -> Self:
        """Only these points, in this order."""
        own = self.skeleton.names
        if lacking := [name for name in names if name not in own]:
            raise InputError(f"The model has no keypoint called {some(lacking)}. Its points are {some(own)}.")
        return replace(self, values=self.values[:, list(map(own.index, names))], skeleton=Skeleton(tuple(names)))

    def boxes(self) -> Floats:
        tight = around(self.values[..., :2])
        margins = np.maximum(_MARGIN * (tight[:, 2:] - tight[:, :2]).max(1, keepdims=True), _LEAST_MARGIN)
        return np.asarray(tight + margins * [-1, -1, 1, 1])

    def merged(self, box: Floats) -> Self:
        """Each point from the part that is surest of it."""
        return replace(self, values=np.take_along_axis(self.values, self.values[None, ..., 2:].argmax(1), 0))

    def figure(self, row: int) -> Figure:
        points = self.values[row]
        return Figure(points={i: points[i, :2] for i in np.flatnonzero(points[:, 2] >= LEAST_SHOWN_SCORE).tolist()})

    @classmethod
    def from_outputs(cls, values: Array, boxes: Floats, points: Sequence[str]) -> Self:
        return cls(values.astype(np.float64), Skeleton(tuple(points)))

    @classmethod
    def from_json(cls, values: Sequence[Any], points: Sequence[str] = ()) -> Self:
        """By name, or as COCO lists them. A point that is left out has not been found."""
        rows, absent = [], [np.nan, np.nan, 0]
        for value in values:
            if isinstance(value, Mapping) and value and value.keys().isdisjoint(points):
                raise ValueError(f"unknown keypoint {min(value)!r}; the points are {', '.join(points)}")
            listed = [value.get(name) or absent for name in points] if isinstance(value, Mapping) else value
            if (row := np.array(listed, np.float64)).size != 3 * len(points):
                raise ValueError(
                    f"each object needs `keypoints`: an x, a y and a score for each of {len(points)} points"
                )
            rows.append(row.reshape(-1, 3))
        return cls(np.reshape(rows, (-1, len(points), 3)), Skeleton(tuple(points)))

    def to_columns(self, name: str, *, for_coco: bool = False) -> dict[str, list[Any]]:
        rows = np.concatenate([self.values[..., :2].round(2), self.values[..., 2:].round(4)], -1)
        if for_coco:
            return {name: [row.ravel().tolist() for row in rows]}
        return {name: [dict(zip(self.skeleton.names, row, strict=True)) for row in rows.tolist()]}
