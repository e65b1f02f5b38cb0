"""The objects in an image: each one's box and class, and any further fields."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.drawing import GREY, Figure, Outline, class_colour, class_text, draw_outlines
from cv_pipeline.images import Header, Window
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Complain, Outputs, RecordContext, Target, refuse_improper_scores
from cv_pipeline.targets.decoding import Decoding
from cv_pipeline.targets.fields import TRACK, Corners, Field, Move, Number, PerObject, Point
from cv_pipeline.targets.fitting import fit_to_image
from cv_pipeline.targets.keypoints import Keypoints
from cv_pipeline.targets.object_masks import ObjectMasks

MIN_SCORE = 0.001
"""Predicted boxes below this score are dropped, and never count towards mAP."""
OUTPUT_NAMES = ("boxes", "scores", "labels", "keep")
"""What every detector gives. Its further outputs are fields."""
RESERVED_NAMES = frozenset(
    {*OUTPUT_NAMES, "xyxy", "ignored", "as_written", "box", "label", "score", "label_score", "found_as"}
)
"""No field that a data set brings may be called so."""
FIELD_KINDS: dict[str, type[Field]] = {
    "number": Number,
    "point": Point,
    "mask": ObjectMasks,
    "keypoints": Keypoints,
    "corners": Corners,
}


def fields_from(
    objects: Sequence[Mapping[str, Any]], kinds: Mapping[str, str], points: Sequence[str] = ()
) -> dict[str, Field]:
    """From each object's JSON."""
    return {
        name: FIELD_KINDS[kind].from_json([one.get(name) for one in objects], points) for name, kind in kinds.items()
    }


@dataclass(frozen=True, eq=False)
class Instances(PerObject, Target):
    """Indexing, concatenating and moving carry every column."""

    xyxy: Floats
    """(N, 4) as x0, y0, x1, y1."""
    labels: Integers
    ignored: NDArray[np.bool_]
    """(N,) true for a crowd or a difficult object: neither to be found nor a false alarm."""
    scores: Floats | None = None
    fields: Mapping[str, Field] = field(default_factory=dict)
    """By their keys in label files, in a network's outputs and in `predictions.jsonl`."""
    frame: tuple[int, int] | None = None
    """Until `fitted`: the (width, height) that the label file claims. (1, 1) means fractions of the image."""
    as_written: NDArray[np.object_] | None = None
    """(N,) until `fitted`: where and how the label file gives each box, for a message."""

    unit = "boxes"

    @classmethod
    def labelled(
        cls,
        rows: Iterable[tuple[Sequence[float], int, bool]],
        frame: tuple[int, int] | None = None,
        written: Sequence[str] | None = None,
    ) -> Self:
        """From rows of (corners, class, ignored)."""
        corners, labels, ignored = list(zip(*rows, strict=True)) or ((), (), ())
        xyxy = np.array(corners, np.float64).reshape(-1, 4)
        texts = None if written is None else np.array(written, object)
        return cls(xyxy, np.array(labels, np.int64), np.array(ignored, bool), frame=frame, as_written=texts)

    @classmethod
    def predicted(cls, xyxy: Any, labels: Any, scores: Any) -> Self:
        xyxy, scores = np.array(xyxy, np.float64).reshape(len(labels), 4), np.array(scores, np.float64)
        if not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
            raise ValueError("a box or a score is not a finite number")
        refuse_improper_scores(scores)
        if (xyxy[:, 2:] < xyxy[:, :2]).any():
            raise ValueError("a box ends before it starts; boxes are [x0, y0, x1, y1]")
        return cls(xyxy, np.array(labels, np.int64), np.zeros(len(labels), bool), scores)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = [part.columns() for part in parts]
        return parts[0].with_columns({name: np.concatenate([one[name] for one in columns]) for name in columns[0]})

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Any) -> Self:
        return self.map(lambda column: column[chosen])

    def moved(self, move: Move) -> Self:
        """`move` must keep boxes upright: it may shift, scale, flip and turn by quarters."""
        first, second = move(self.xyxy[..., :2]), move(self.xyxy[..., 2:])
        xyxy = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        return replace(self, xyxy=xyxy, fields=self.moved_fields(move))

    def shifted(self, offsets: NDArray[np.number]) -> Self:
        """By an (x, y) for each row."""
        return self.moved(lambda points: points + offsets.reshape(len(offsets), *[1] * (points.ndim - 2), 2))

    @property
    def xywh(self) -> Floats:
        return np.hstack([self.xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]])

    def windows(self) -> list[Window]:
        """The whole pixels that each box touches."""
        corners = np.hstack([np.floor(self.xyxy[:, :2]), np.ceil(self.xyxy[:, 2:])]).astype(np.int64)
        return list(map(tuple, corners.tolist()))

    @property
    def unscored(self) -> NDArray[np.bool_]:
        """The ignored objects, and those that should have keypoints and have none."""
        points = self.field_of(Keypoints)
        return self.ignored | ~(points.values[..., 2] > 0).any(1) if points else self.ignored

    def counts(self) -> dict[int, int]:
        return Counter(self.labels[~self.ignored].tolist())

    def digest(self) -> int:
        columns = self.columns().values()
        return zlib.crc32(
            b"".join(ascii(one.tolist()).encode() if one.dtype == object else one.tobytes() for one in columns)
        )

    def renumbered(self, new_index: Integers, num_classes: int) -> Self:
        labels = new_index[self.labels]
        return replace(self, labels=labels)[labels >= 0]

    def fitted(self, header: Header, complain: Complain) -> Self:
        return fit_to_image(self, header, complain)

    def object_sizes(self) -> tuple[Integers, Floats]:
        wanted = self[~self.ignored]
        return wanted.labels, np.sqrt(wanted.xywh[:, 2:].prod(axis=1))

    def confident(self, thresholds: Floats) -> Self:
        assert self.scores is not None
        return self[self.scores >= thresholds[self.labels]]

    def defects(self, classes: Sequence[str], good: int | None) -> list[str]:
        """Also those that are not scored as boxes, such as crowds."""
        return [classes[index] for index in np.unique(self.labels).tolist()]

    def defect_score(self, good: int | None) -> float | None:
        return None if self.scores is None else float(self.scores.max(initial=0))

    def figure(self, row: int) -> Figure:
        return next((found for one in self.fields.values() if any(found := one.figure(row))), Figure())

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        outlines = []
        for i, label in enumerate(self.labels.tolist()):
            name, is_ignored = class_text(classes[label]), bool(self.ignored[i])
            texts = [name] if self.scores is None else [f"{name} {self.scores[i]:.2f}", name]
            if TRACK in self.fields:
                number = f"#{self.fields[TRACK].values[i]}"
                texts = [f"{number} {name}", number]
            outlines.append(
                Outline(self.xyxy[i], GREY if is_ignored else class_colour(label), texts, is_ignored, self.figure(i))
            )
        draw_outlines(picture, [one.moved(lambda points: points * scale) for one in outlines])

    @classmethod
    def in_input_pixels(cls, outputs: Outputs, decoding: Decoding) -> Self:
        """The rows of one input's outputs that hold an object."""
        names = [name for name in outputs if name not in OUTPUT_NAMES]
        kinds = {name: FIELD_KINDS[decoding.fields[name]] for name in names}
        fields = {
            name: kind.from_outputs(outputs[name], outputs["boxes"], decoding.points) for name, kind in kinds.items()
        }
        # Rounded here, so that the scores of a run and of its saved predictions are the very same.
        scores = outputs["scores"].astype(np.float64).round(6)
        found = cls(outputs["boxes"], outputs["labels"], np.zeros(len(scores), bool), scores, fields)
        return found[(scores >= MIN_SCORE) & (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)]

    def in_original_pixels(self, placement: Placement) -> Self:
        """From the input's pixels, without the boxes that lie in the padding."""
        found = self.moved(lambda points: placement.to_original(points).round(2))
        found = found.with_fields(lambda one: one.in_frame(placement.original))
        xyxy = found.xyxy.clip(0, placement.original * 2)
        return replace(found, xyxy=xyxy)[(xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)]

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        return cls.in_input_pixels(outputs, decoding).in_original_pixels(placement)

    def to_record(self, classes: Sequence[str], *, for_coco: bool = False) -> dict[str, Any]:
        assert self.scores is not None
        labels = [classes[label] for label in self.labels.tolist()]
        columns = {"box": self.xyxy.tolist(), "label": labels, "score": self.scores.tolist()}
        for name, one in self.fields.items():
            columns |= one.to_columns(name, for_coco=for_coco)
        return {"boxes": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        found = record["boxes"]
        labels, boxes = [context.index_of[one["label"]] for one in found], [one.get("box") for one in found]
        return cls.from_json(found, boxes, labels, context)

    @classmethod
    def from_json(
        cls, objects: Sequence[Mapping[str, Any]], boxes: Sequence[Any], labels: Sequence[int], context: RecordContext
    ) -> Self:
        """Predicted `objects`. Where a box is None, a field may tell it."""
        fields = fields_from(objects, context.fields, context.points)
        if None in boxes:
            if (
                implied := next((found for one in fields.values() if (found := one.boxes()) is not None), None)
            ) is None:
                raise KeyError("box")
            boxes = [own if box is None else box for box, own in zip(boxes, implied, strict=True)]
        if any(len(box) != 4 for box in boxes):
            raise ValueError("a box is not [x0, y0, x1, y1]")
        return replace(cls.predicted(boxes, labels, [one["score"] for one in objects]), fields=fields)

    def with_more(self, fields: Mapping[str, Field]) -> Self:
        return replace(self, fields={**self.fields, **fields})

    @property
    def csv_columns(self) -> tuple[str, ...]:
        return (
            "label",
            "score",
            "x0",
            "y0",
            "x1",
            "y1",
            *(key for name, one in self[:0].fields.items() for key in one.to_columns(name)),
        )

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return [
            (label, score, *box, *(json.dumps(value) if isinstance(value, list | dict) else value for value in further))
            for box, label, score, *further in map(dict.values, self.to_record(classes)["boxes"])
        ]
