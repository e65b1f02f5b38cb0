"""Boxes around the objects in an image."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cv_pipeline.drawing import caption, class_colour, line_width
from cv_pipeline.images import Header, Placement, Window
from cv_pipeline.targets.base import ClassIndex, Complain, Floats, Integers, Outputs, Target
from cv_pipeline.targets.decoding import Decoding

MIN_SCORE = 0.001
"""Predicted boxes below this score are dropped, and never count towards mAP."""

_MOST_CAPTIONS = 25


@dataclass(frozen=True, eq=False)
class Boxes(Target):
    xyxy: Floats
    """(N, 4) as x0, y0, x1, y1."""
    labels: Integers
    ignored: NDArray[np.bool_]
    """(N,) true for a crowd or a difficult object: neither to be found nor a false alarm."""
    scores: Floats | None = None
    frame: tuple[int, int] | None = None
    """Until `fitted`: the (width, height) that the label file claims. (1, 1) means fractions of the image."""

    unit = "boxes"
    spatial = True
    csv_columns: ClassVar[tuple[str, ...]] = ("label", "score", "x0", "y0", "x1", "y1")

    @classmethod
    def labelled(cls, rows: Iterable[tuple[Sequence[float], int, bool]], frame: tuple[int, int] | None = None) -> Self:
        """From rows of (corners, class, ignored)."""
        corners, labels, ignored = list(zip(*rows, strict=True)) or ((), (), ())
        xyxy = np.array(corners, np.float64).reshape(-1, 4)
        return cls(xyxy, np.array(labels, np.int64), np.array(ignored, bool), frame=frame)

    @classmethod
    def predicted(cls, xyxy: Any, labels: Any, scores: Any) -> Self:
        xyxy, scores = np.array(xyxy, np.float64).reshape(len(labels), 4), np.array(scores, np.float64)
        if not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
            raise ValueError("a box or a score is not a finite number")
        if (xyxy[:, 2:] < xyxy[:, :2]).any():
            raise ValueError("a box ends before it starts; boxes are [x0, y0, x1, y1]")
        return cls(xyxy, np.array(labels, np.int64), np.zeros(len(labels), bool), scores)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Any) -> "Boxes":
        scores = None if self.scores is None else self.scores[chosen]
        return Boxes(self.xyxy[chosen], self.labels[chosen], self.ignored[chosen], scores)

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
        return zlib.crc32(b"".join(column.tobytes() for column in (self.xyxy, self.labels, self.ignored)))

    def renumbered(self, new_index: Integers, num_classes: int) -> "Boxes":
        labels = new_index[self.labels]
        return replace(self[labels >= 0], labels=labels[labels >= 0], frame=self.frame)

    def fitted(self, header: Header, complain: Complain) -> "Boxes":
        corners = self._in_upright_pixels(header, complain).reshape(-1, 2, 2)
        ordered = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        clipped = ordered.clip(0, header.size * 2)
        has_area = np.isfinite(ordered).all(axis=1) & (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        for box in ordered[~has_area]:
            complain("empty_box", f"{box.round(1).tolist()} has no area inside the image and is left out")
        for box in ordered[has_area & (np.abs(ordered - clipped).max(axis=1, initial=0) > 1)]:
            complain("box_out_of_range", f"{box.round(1).tolist()} is clipped to {header.width}×{header.height}")
        return Boxes(clipped, self.labels, self.ignored)[has_area]

    def _in_upright_pixels(self, header: Header, complain: Complain) -> Floats:
        if self.frame is None or self.frame == header.size:
            return self.xyxy
        if self.frame == (1, 1):
            return self.xyxy * (header.size * 2)
        if header.fits_only_unturned(self.frame):
            turned = self.xyxy[:, [1, 0, 3, 2]]
            if header.orientation in (6, 7):
                turned[:, 0::2] = header.width - turned[:, 0::2]
            if header.orientation in (7, 8):
                turned[:, 1::2] = header.height - turned[:, 1::2]
            return turned
        sizes = f"the labels say {self.frame[0]}×{self.frame[1]} but the image is {header.width}×{header.height}"
        if header.has_shape_of(self.frame) and (self.xyxy <= np.tile(self.frame, 2) + 1).all():
            complain("size_mismatch", f"{sizes}; the boxes are scaled with it")
            return self.xyxy * Placement(self.frame, header.size).scale
        complain("size_mismatch", f"{sizes}; the boxes are taken as the image's pixels")
        return self.xyxy

    def object_sizes(self) -> tuple[Integers, Floats]:
        wanted = self[~self.ignored]
        return wanted.labels, np.sqrt(wanted.xywh[:, 2:].prod(axis=1))

    def within(self, window: Window) -> "Boxes":
        seen = (self.xyxy[:, :2] < window[2:]).all(axis=1) & (self.xyxy[:, 2:] > window[:2]).all(axis=1)
        return replace(self[seen], xyxy=self.xyxy[seen] - window[:2] * 2)

    def confident(self, thresholds: Floats) -> "Boxes":
        assert self.scores is not None
        return self[self.scores >= thresholds[self.labels]]

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        pen = ImageDraw.Draw(picture)
        colours = [
            (160, 160, 160) if ignored else class_colour(label)
            for label, ignored in zip(self.labels, self.ignored, strict=True)
        ]
        for box, colour in zip(self.xyxy * scale, colours, strict=True):
            pen.rectangle(box.tolist(), outline=colour, width=line_width(picture))
        if len(self) <= _MOST_CAPTIONS:
            for i in reversed(range(len(self))):
                score = "" if self.scores is None else f" {self.scores[i]:.2f}"
                caption(picture, classes[self.labels[i]] + score, tuple(self.xyxy[i, :2] * scale), colours[i])

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        # Rounded here, so that the scores of a run and of its saved predictions are the very same.
        xyxy = (outputs["boxes"] / placement.scale).clip(0, placement.original * 2).round(2)
        scores = outputs["scores"].astype(np.float64).round(6)
        kept = (scores >= MIN_SCORE) & (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
        return cls.predicted(xyxy[kept], outputs["labels"][kept], scores[kept])

    def to_record(self, classes: Sequence[str], folder: Path, name: str) -> dict[str, Any]:
        return {
            "boxes": [{"box": box, "label": label, "score": score} for label, score, *box in self.csv_rows(classes)]
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any], index_of: ClassIndex, folder: Path) -> Self:
        found = record["boxes"]
        if any(len(one["box"]) != 4 for one in found):
            raise ValueError("a box is not [x0, y0, x1, y1]")
        labels = [index_of[one["label"]] for one in found]
        return cls.predicted([one["box"] for one in found], labels, [one["score"] for one in found])

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        assert self.scores is not None
        rows = zip(self.labels.tolist(), self.scores.tolist(), self.xyxy.tolist(), strict=True)
        return [(classes[label], score, *box) for label, score, box in rows]
