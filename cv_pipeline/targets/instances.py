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
from cv_pipeline.drawing import GREY, Outline, class_colour, class_text, draw_outlines
from cv_pipeline.images import Header, Window
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Complain, Outputs, RecordContext, Target, refuse_improper_scores
from cv_pipeline.targets.decoding import Decoding
from cv_pipeline.targets.fields import FIELD_KINDS, Field, Move, PerObject

MIN_SCORE = 0.001
"""Predicted boxes below this score are dropped, and never count towards mAP."""
OUTPUT_NAMES = ("boxes", "scores", "labels", "keep")
"""What every detector gives. Its further outputs are fields."""
RESERVED_NAMES = frozenset(
    {*OUTPUT_NAMES, "xyxy", "ignored", "as_written", "box", "label", "score", "label_score", "found_as"}
)
"""No field that a data set brings may be called so."""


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

    def counts(self) -> dict[int, int]:
        return Counter(self.labels[~self.ignored].tolist())

    def digest(self) -> int:
        return zlib.crc32(b"".join(column.tobytes() for column in self.columns().values()))

    def renumbered(self, new_index: Integers, num_classes: int) -> Self:
        labels = new_index[self.labels]
        return replace(self, labels=labels)[labels >= 0]

    def fitted(self, header: Header, complain: Complain) -> Self:
        upright = self.moved(self._to_upright_pixels(header, complain))
        ordered = upright.xyxy
        clipped = ordered.clip(0, header.size * 2)
        has_area = np.isfinite(ordered).all(axis=1) & (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        beyond = np.abs(ordered - clipped).max(axis=1, initial=0)
        is_faulty = ~has_area | (beyond > 1)
        for i, is_kept in zip(np.flatnonzero(is_faulty), np.compress(is_faulty, has_area), strict=True):
            box = f"the box {ordered[i].round(1).tolist()}" if self.as_written is None else self.as_written[i]
            if is_kept:
                size = f"{header.width}×{header.height}"
                complain(
                    "box_out_of_range", f"{box} reaches {beyond[i]:,.0f} pixels past the {size} image, and is clipped"
                )
            else:
                complain("empty_box", f"{box} has no area inside the image, and is left out")
        return replace(upright, xyxy=clipped, frame=None, as_written=None)[has_area]

    def _to_upright_pixels(self, header: Header, complain: Complain) -> Move:
        if self.frame is None or self.frame == header.size:
            return np.asarray
        if self.frame == (1, 1):
            return lambda points: points * header.size
        if header.fits_only_unturned(self.frame):
            mirrored = [header.orientation in (6, 7), header.orientation in (7, 8)]
            return lambda points: np.where(mirrored, header.size - points[..., ::-1], points[..., ::-1])
        sizes = f"the labels say {self.frame[0]}×{self.frame[1]} but the image is {header.width}×{header.height}"
        if header.has_shape_of(self.frame) and (self.xyxy <= np.tile(self.frame, 2) + 1).all():
            complain("size_mismatch", f"{sizes}; the boxes are scaled with it")
            return Placement(self.frame, header.size).to_input
        complain("size_mismatch", f"{sizes}; the boxes are taken as the image's pixels")
        return np.asarray

    def object_sizes(self) -> tuple[Integers, Floats]:
        wanted = self[~self.ignored]
        return wanted.labels, np.sqrt(wanted.xywh[:, 2:].prod(axis=1))

    def within(self, window: Window) -> Self:
        seen = (self.xyxy[:, :2] < window[2:]).all(axis=1) & (self.xyxy[:, 2:] > window[:2]).all(axis=1)
        return self[seen].moved(lambda points: points - window[:2])

    def confident(self, thresholds: Floats) -> Self:
        assert self.scores is not None
        return self[self.scores >= thresholds[self.labels]]

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        outlines = []
        for i, label in enumerate(self.labels.tolist()):
            name, is_ignored = class_text(classes[label]), bool(self.ignored[i])
            texts = [name] if self.scores is None else [f"{name} {self.scores[i]:.2f}", name]
            outlines.append(
                Outline(self.xyxy[i] * scale, GREY if is_ignored else class_colour(label), texts, is_ignored)
            )
        draw_outlines(picture, outlines)

    @classmethod
    def in_input_pixels(cls, outputs: Outputs, decoding: Decoding) -> Self:
        """The rows of one input's outputs that hold an object."""
        names = [name for name in outputs if name not in OUTPUT_NAMES]
        fields = {name: FIELD_KINDS[decoding.fields[name]](outputs[name]) for name in names}
        # Rounded here, so that the scores of a run and of its saved predictions are the very same.
        scores = outputs["scores"].astype(np.float64).round(6)
        found = cls(outputs["boxes"], outputs["labels"], np.zeros(len(scores), bool), scores, fields)
        return found[(scores >= MIN_SCORE) & (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)]

    def in_original_pixels(self, placement: Placement) -> Self:
        """From the input's pixels, without the boxes that lie in the padding."""
        found = self.moved(lambda points: placement.to_original(points).round(2))
        xyxy = found.xyxy.clip(0, placement.original * 2)
        return replace(found, xyxy=xyxy)[(xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)]

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        return cls.in_input_pixels(outputs, decoding).in_original_pixels(placement)

    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        assert self.scores is not None
        labels = [classes[label] for label in self.labels.tolist()]
        columns = {"box": self.xyxy.tolist(), "label": labels, "score": self.scores.tolist()}
        columns |= {name: one.to_json() for name, one in self.fields.items()}
        return {"boxes": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        found = record["boxes"]
        if any(len(one["box"]) != 4 for one in found):
            raise ValueError("a box is not [x0, y0, x1, y1]")
        labels = [context.index_of[one["label"]] for one in found]
        plain = cls.predicted([one["box"] for one in found], labels, [one["score"] for one in found])
        return plain.with_fields_from(found, context.fields)

    def with_fields_from(self, objects: Sequence[Mapping[str, Any]], kinds: Mapping[str, str]) -> Self:
        """`objects` are the JSON that each row came from."""
        fields = {name: FIELD_KINDS[kind].from_json([one.get(name) for one in objects]) for name, kind in kinds.items()}
        return replace(self, fields=fields)

    @property
    def csv_columns(self) -> tuple[str, ...]:
        return ("label", "score", "x0", "y0", "x1", "y1", *self.fields)

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return [
            (label, score, *box, *(json.dumps(value) if isinstance(value, list) else value for value in further))
            for box, label, score, *further in map(dict.values, self.to_record(classes)["boxes"])
        ]
