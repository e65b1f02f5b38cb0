"""Numbers for a whole image. Their names stand where other kinds have classes."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Outputs, RecordContext, WholeImageTarget
from cv_pipeline.targets.decoding import Decoding


@dataclass(frozen=True, eq=False)
class Values(WholeImageTarget):
    values: Floats
    """(targets,) in the user's units. NaN where a label has no value."""

    class_word = "target"
    csv_columns = ("target", "value")

    def counts(self) -> dict[int, int]:
        return dict.fromkeys(np.flatnonzero(~np.isnan(self.values)).tolist(), 1)

    def digest(self) -> int:
        return zlib.crc32(self.values.tobytes())

    def contradicts(self, other: Self) -> bool:
        return not np.array_equal(self.values, other.values, equal_nan=True)

    def renumbered(self, new_index: Integers, num_classes: int) -> "Values":
        values, kept = np.full(num_classes, np.nan), (new_index >= 0) & ~np.isnan(self.values)
        values[new_index[kept]] = self.values[kept]
        return Values(values)

    def text(self, classes: Sequence[str]) -> str:
        return ", ".join(f"{classes[index]} {self.values[index]:,.6g}" for index in self.counts())

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        # Through text, which gives the shortest decimals that mean the same float32.
        return cls(outputs["values"].astype(str).astype(np.float64))

    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"values": dict(zip(classes, self.values.tolist(), strict=True))}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        values = np.full(len(context.index_of), np.nan)
        for name, value in dict(record["values"]).items():
            values[context.index_of[name]] = float(value)
        if lacking := [name for name, index in context.index_of.items() if not np.isfinite(values[index])]:
            raise ValueError(f"values has no finite number for {lacking[0]!r}")
        return cls(values)

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return list(zip(classes, self.values.tolist(), strict=True))
