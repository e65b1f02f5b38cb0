"""Any number of classes for a whole image."""

import zlib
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
class Tags(WholeImageTarget):
    present: NDArray[np.bool_]
    """(classes,)"""
    scores: NDArray[np.floating] | None = None
    """(classes,) each one's own probability, in a prediction."""

    csv_columns = ("label", "score")

    def counts(self) -> dict[int, int]:
        return dict.fromkeys(np.flatnonzero(self.present).tolist(), 1)

    def digest(self) -> int:
        return zlib.crc32(self.present.tobytes())

    def renumbered(self, new_index: Integers, num_classes: int) -> "Tags":
        kept = new_index >= 0
        scores: Any = None if self.scores is None else np.bincount(new_index[kept], self.scores[kept], num_classes)
        return Tags(np.bincount(new_index[kept & self.present], minlength=num_classes) > 0, scores)

    def confident(self, thresholds: Floats) -> "Tags":
        if self.scores is None:
            return self
        return Tags(np.where(np.isfinite(thresholds), self.scores >= thresholds, self.present), self.scores)

    def text(self, classes: Sequence[str]) -> str:
        return ", ".join(classes[index] for index in self.counts()) or "nothing"

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        return cls(outputs["keep"], outputs["scores"])

    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        assert self.scores is not None
        return {"labels": [label for label, _ in self.csv_rows(classes)], "scores": named_scores(self.scores, classes)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        if not isinstance(record["labels"], list):
            raise TypeError("labels must be a list of class names")
        present = np.zeros(len(context.index_of), bool)
        present[[context.index_of[name] for name in record["labels"]]] = True
        return cls(present, read_scores(record, context.index_of))

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        assert self.scores is not None
        ranked = np.argsort(-self.scores, kind="stable")
        return [(classes[index], round(float(self.scores[index]), 6)) for index in ranked[self.present[ranked]]]
