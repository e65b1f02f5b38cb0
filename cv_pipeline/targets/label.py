"""One class for a whole image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.drawing import caption, class_colour
from cv_pipeline.images import Placement
from cv_pipeline.targets.base import ClassIndex, Integers, Outputs, Target


@dataclass(frozen=True, eq=False)
class Label(Target):
    index: int
    scores: NDArray[np.floating] | None = None
    """(classes,) probabilities, in a prediction."""

    unit = "images"
    spatial = False
    csv_columns = ("label", "score")

    def counts(self) -> dict[int, int]:
        return {self.index: 1}

    def digest(self) -> int:
        return self.index

    def renumbered(self, new_index: Integers, num_classes: int) -> "Label":
        if self.scores is None:
            return Label(int(new_index[self.index]))
        return Label(int(new_index[self.index]), np.bincount(new_index, self.scores, num_classes).astype(np.float32))

    def text(self, classes: Sequence[str]) -> str:
        return classes[self.index] + ("" if self.scores is None else f" {self.scores[self.index]:.2f}")

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        caption(picture, self.text(classes), (0, 0), class_colour(self.index))

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement) -> Self:
        return cls(int(outputs["scores"].argmax()), outputs["scores"])

    def to_record(self, classes: Sequence[str], folder: Path, name: str) -> dict[str, Any]:
        assert self.scores is not None
        scores = self.scores.tolist()
        ranked = {classes[i]: float(f"{scores[i]:.6g}") for i in np.argsort(-self.scores, kind="stable")}
        return {"label": classes[self.index], "scores": ranked}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], index_of: ClassIndex, folder: Path) -> Self:
        scores = None
        if record.get("scores"):
            scores = np.zeros(len(index_of), np.float32)
            for name, score in dict(record["scores"]).items():
                scores[index_of[name]] = float(score)
            if not np.isfinite(scores).all():
                raise ValueError("a score is not a finite number")
        return cls(index_of[record["label"]], scores)

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        assert self.scores is not None
        return [(classes[self.index], round(float(self.scores[self.index]), 6))]
