"""Passing a detector's boxes through a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from cv_pipeline.errors import InputError
from cv_pipeline.inference.predictor import Predictor, Source, picture_of
from cv_pipeline.targets import Boxes, Label, Target


@dataclass(frozen=True, eq=False)
class ClassifiedBoxes(Boxes):
    """`labels` are the classifier's, and `scores` still the detector's."""

    label_scores: Sequence[float] = ()
    found_as: Sequence[str] = ()

    csv_columns = (*Boxes.csv_columns, "label_score", "found_as")

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        rows = zip(super().csv_rows(classes), self.label_scores, self.found_as, strict=True)
        return [(*row, score, found) for row, score, found in rows]

    def to_record(self, classes: Sequence[str], folder: Path, name: str) -> dict[str, Any]:
        rows = zip(self[:].to_record(classes, folder, name)["boxes"], self.label_scores, self.found_as, strict=True)
        return {"boxes": [{**box, "label_score": score, "found_as": found} for box, score, found in rows]}


class Cascade:
    def __init__(self, detector: Predictor, classifier: Predictor) -> None:
        if (detector.card.kind, classifier.card.kind) != (Boxes, Label):
            raise InputError(
                "classifier= names a detector's boxes, so it needs a detector as the model and a classifier of its "
                f"own. These are for {detector.card.task} and {classifier.card.task}."
            )
        self.found_classes, self.classifier = detector.card.classes, classifier

    def __call__(self, source: Source, boxes: Target) -> ClassifiedBoxes:
        assert isinstance(boxes, Boxes)
        crops = map(picture_of(source).crop, boxes.windows()) if len(boxes) else ()
        labels = cast(list[Label], list(self.classifier.confident(crops)))
        return ClassifiedBoxes(
            boxes.xyxy,
            np.array([label.index for label in labels], np.int64),
            boxes.ignored,
            boxes.scores,
            label_scores=[label.score for label in labels],
            found_as=[self.found_classes[index] for index in boxes.labels],
        )
