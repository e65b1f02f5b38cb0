"""As much of a confusion matrix as can be read."""

from typing import NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.scoring.scores import Scores

MOST_CLASSES = 20
NOTHING = "(nothing)"


class Confusion(NamedTuple):
    indices: list[int | None]
    """The classes shown. None is the row and column for nothing."""
    names: list[str]
    counts: Integers
    shares: Floats
    """Of the whole row, also where some classes are left out."""
    is_whole: bool
    are_pixels: bool

    @classmethod
    def of(cls, scores: Scores, *, are_pixels: bool) -> "Confusion | None":
        """Of very many classes, those in the commonest mistakes, each beside the one that it is taken for."""
        if (matrix := scores.confusion) is None:
            return None
        count, shares = len(scores.classes), matrix / matrix.sum(1, keepdims=True).clip(min=1)
        shown = list(range(count))
        if count > MOST_CLASSES:
            cells = np.argwhere(matrix * ~np.eye(len(matrix), dtype=bool))
            ranked = cells[np.argsort(-(shares if are_pixels else matrix)[*cells.T], kind="stable")]
            shown = list(dict.fromkeys([*ranked[ranked < count].tolist(), *shown]))[:MOST_CLASSES]
        indices: list[int | None] = [*shown, *[None] * (len(matrix) > count)]
        names = [NOTHING if index is None else scores.classes[index] for index in indices]
        grid = np.ix_(*[[count if index is None else index for index in indices]] * 2)
        return cls(indices, names, matrix[grid], shares[grid], count <= MOST_CLASSES, are_pixels)

    def text(self, row: int, column: int) -> str:
        """A count, or for pixels a percentage of the row."""
        count, share = int(self.counts[row, column]), self.shares[row, column]
        return (
            "" if not count else f"{count:,}" if not self.are_pixels else f"{100 * share:.0f}" if share > 0.005 else "·"
        )

    def strength(self, row: int, column: int) -> float:
        """From 0 to 1. The power keeps rare confusions visible."""
        return round(float(self.shares[row, column] ** 0.6), 2)
