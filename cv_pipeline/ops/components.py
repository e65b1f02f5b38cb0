"""Connected components: of a graph, and of a mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.images import Pixels, Window


def connected_groups(count: int, pairs: Sequence[Sequence[int]] | Integers) -> Integers:
    """For each of `count` things, the number of the group that (N, 2) `pairs` link it into."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), np.asarray(pairs, np.int64).reshape(-1, 2).T), (count, count))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


class DisjointSets:
    """Union-find over numbers, for links that come one at a time. A set goes by its lowest member."""

    def __init__(self, count: int) -> None:
        self.parents = list(range(count))

    def find(self, member: int) -> int:
        while (parent := self.parents[member]) != member:
            self.parents[member] = member = self.parents[parent]
        return int(member)

    def together(self, first: int, second: int) -> bool:
        return self.find(first) == self.find(second)

    def join(self, first: int, second: int) -> int:
        low, high = sorted((self.find(first), self.find(second)))
        self.parents[high] = low
        return low


def remove_small_components(found: NDArray[np.bool_], min_area: int) -> None:
    """In place. Unlike `Components`, it takes the same memory however speckled the mask is."""
    from scipy import ndimage

    regions = ndimage.label(found, np.ones((3, 3)))[0][found]
    found[found] = (np.bincount(regions) >= min_area)[regions]


def run_starts(pixels: Pixels) -> Integers:
    """Where each run of equal pixels begins in the flattened mask. No run passes the end of its row."""
    begins = np.ones(pixels.shape, bool)
    np.not_equal(pixels[:, 1:], pixels[:, :-1], out=begins[:, 1:])
    return np.flatnonzero(begins)


@dataclass(frozen=True)
class Components:
    """A mask's objects, of all classes at once: pixels that touch, even at a corner. Background and void count too.

    They are found on runs of equal pixels, so past one comparison the work grows with the outlines, not the area.
    """

    labels: Pixels
    areas: Integers
    outlines: Floats
    """In pixel edges."""
    _starts: Integers
    _owners: Integers
    """The object of each run."""
    _width: int

    @classmethod
    def of(cls, pixels: Pixels) -> "Components":
        width, starts = pixels.shape[1], run_starts(pixels)
        ends, values = np.append(starts[1:], pixels.size), pixels.ravel()[starts]
        # Each run touches a range of the runs in the next row.
        left, right = starts + width - (starts % width > 0), ends + width + (ends % width > 0)
        first = starts.searchsorted(left, "right") - 1
        counts = np.where(left < pixels.size, starts.searchsorted(right) - first, 0)
        upper = np.repeat(np.arange(len(starts)), counts)
        lower = np.arange(len(upper)) + np.repeat(first - counts.cumsum() + counts, counts)
        upper, lower = np.compress(values[upper] == values[lower], [upper, lower], axis=1)
        owners = connected_groups(len(starts), np.column_stack([upper, lower]))

        labels = np.empty(count := owners.max() + 1, np.uint8)
        labels[owners] = values
        areas = np.bincount(owners, ends - starts).astype(np.int64)
        covered = np.minimum(ends[upper] + width, ends[lower]) - np.maximum(starts[upper] + width, starts[lower])
        outlines = 2.0 * (np.bincount(owners) + areas - np.bincount(owners[upper], covered, count))
        return cls(labels, areas, outlines, starts, owners, width)

    def window(self, number: int) -> Window:
        runs = np.flatnonzero(self._owners == number)
        lengths = np.diff(self._starts, append=self.areas.sum())[runs]
        rows, columns = np.divmod(self._starts[runs], self._width)
        return int(columns.min()), int(rows[0]), int((columns + lengths).max()), int(rows[-1]) + 1

    def overlaps(self, other: "Components") -> tuple[Integers, Integers, Floats]:
        """The pairs of one class that share pixels: our object, the other's, and how many they share."""
        starts = np.union1d(self._starts, other._starts)
        ours, theirs = (one._owners[one._starts.searchsorted(starts, "right") - 1] for one in (self, other))
        same = self.labels[ours] == other.labels[theirs]
        pairs, pair_of = np.unique(ours[same] * len(other.labels) + theirs[same], return_inverse=True)
        shared = np.bincount(pair_of, np.diff(starts, append=self.areas.sum())[same]).astype(np.float64)
        return pairs // len(other.labels), pairs % len(other.labels), shared
