"""One class for a whole image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Outputs, RecordContext, WholeImageTarget, named_scores, read_scores
from cv_pipeline.targets.decoding import Decoding


@dataclass(frozen=True, eq=False)
class Label(WholeImageTarget):
    index: int
    scores: NDArray[np.floating] | None = None
    """(classes,) probabilities, in a prediction."""

    croppable = True
    csv_columns = ("label", "score")

    @property
    def score(self) -> float:
        assert self.scores is not None
        return round(float(self.scores[self.index]), 6)

    def counts(self) -> dict[int, int]:
        return {self.index: 1}

    def digest(self) -> int:
        return self.index

    def renumbered(self, new_index: Integers, num_classes: int) -> "Label":
        if self.scores is None:
            return Label(int(new_index[self.index]))
        return Label(int(new_index[self.index]), np.bincount(new_index, self.scores, num_classes).astype(np.float32))

    def defect_score(self, good: int | None) -> float | None:
        # A sum keeps the digits that 1 minus a score near 1 would lose.
        return None if self.scores is None or good is None else min(1.0, float(np.delete(self.scores, good).sum()))

    def text(self, classes: Sequence[str]) -> str:
        return classes[self.index] + ("" if self.scores is None else f" {self.scores[self.index]:.2f}")

    def confident(self, thresholds: Floats) -> "Label":
        """The class whose score is furthest above its threshold. Only two-class problems have thresholds."""
        if self.scores is None or not (has_one := np.isfinite(thresholds)).any():
            return self
        return Label(int(np.where(has_one, self.scores - thresholds, -np.inf).argmax()), self.scores)

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        return cls(int(outputs["scores"].argmax()), outputs["scores"])

    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        assert self.scores is not None
        return {"label": classes[self.index], "scores": named_scores(self.scores, classes)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        return cls(context.index_of[record["label"]], read_scores(record, context.index_of))

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return [(classes[self.index], self.score)]
