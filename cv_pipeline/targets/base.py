"""What every kind of target can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.drawing import class_colour, tag
from cv_pipeline.images import Header
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.decoding import Decoding

Outputs = Mapping[str, NDArray[Any]]
"""A network's decoded outputs, under the names that they have in the ONNX file."""
Complain = Callable[[str, str], None]
"""Takes a problem's kind and its detail."""


class Target(ABC):
    """The truth or a prediction for one image, in pixels of the upright original. Classes are indices."""

    unit: ClassVar[str]
    """What `counts` counts."""
    class_word: ClassVar[str] = "class"
    spatial: ClassVar[bool] = True
    """Whether it says where things are."""
    croppable: ClassVar[bool] = False
    """Whether it stays true when the image's edges are cut off."""

    @abstractmethod
    def counts(self) -> dict[int, int]:
        """Images, boxes or pixels of each class that is present."""

    @abstractmethod
    def renumbered(self, new_index: Integers, num_classes: int) -> "Target":
        """The same with class `i` as class `new_index[i]`. In a label, class -1 is dropped."""

    @abstractmethod
    def digest(self) -> int:
        """A checksum of the label."""

    def contradicts(self, other: Any) -> bool:
        """Whether the two cannot both be true of one picture."""
        return bool(self.counts() != other.counts())

    @abstractmethod
    def fitted(self, header: Header, complain: Complain) -> "Target | None":
        """The label as read from its file, set against the real image. None if it cannot belong to it."""

    @abstractmethod
    def object_sizes(self) -> tuple[Integers, Floats]:
        """The class and the size in pixels of each object."""

    def compact(self) -> "Target":
        """Enough of a prediction to show it, in little memory."""
        return self

    def confident(self, thresholds: Floats) -> "Target":
        """The part of a prediction that reaches its class's threshold."""
        return self

    def defects(self, classes: Sequence[str], good: int | None) -> Sequence[str]:
        """What a label says is wrong with the image."""
        return [classes[index] for index in self.counts() if index != good]

    def defect_score(self, good: int | None) -> float | None:
        """How sure a prediction is that anything is wrong, from 0 to 1, before any threshold."""
        return None

    def text(self, classes: Sequence[str]) -> str:
        """What it says of the image as a whole."""
        return ""

    @abstractmethod
    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        """Draw onto an RGB picture that is `scale` times the original's size."""

    @classmethod
    @abstractmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        """The prediction for one image, from its row of the network's outputs."""

    @abstractmethod
    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        """Its keys in `predictions.jsonl`, as far as JSON can hold them."""

    def planes(self) -> dict[str, Image.Image]:
        """Its other keys, which hold pixels. Whoever writes the record decides where those go."""
        return {}

    @classmethod
    @abstractmethod
    def from_record(cls, record: Mapping[str, Any], context: "RecordContext") -> "Target":
        """From a line of `predictions.jsonl`. Raises KeyError, TypeError or ValueError on a malformed one."""

    @property
    @abstractmethod
    def csv_columns(self) -> tuple[str, ...]: ...

    @abstractmethod
    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        """Rows under `csv_columns`."""


class WholeImageTarget(Target):
    """Says nothing of where things are, and so stays as it is when the image moves. Others must say how."""

    unit = "images"
    spatial = False

    def fitted(self, header: Header, complain: Complain) -> Self:
        return self

    def object_sizes(self) -> tuple[Integers, Floats]:
        return np.zeros(0, np.int64), np.zeros(0)

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        tag(picture, self.text(classes), (0, 0), class_colour(next(iter(self.counts()), 0)))


class ClassIndex(dict[str, int]):
    """Class names to indices, with an error that lists them."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__((name, index) for index, name in enumerate(classes))

    def __missing__(self, name: object) -> int:
        raise ValueError(f"unknown label {name!r}; the classes are {', '.join(map(repr, list(self)[:12]))}")


class RecordContext(NamedTuple):
    """What the names in a record refer to."""

    index_of: ClassIndex
    folder: Path
    """Where its paths start."""
    fields: Mapping[str, str]
    """The kind of each further field that the data set's objects have."""
    points: Sequence[str] = ()
    """The names of its keypoints."""


def named_scores(scores: NDArray[np.floating], classes: Sequence[str]) -> dict[str, float]:
    """The best first."""
    values = scores.tolist()
    return {classes[i]: float(f"{values[i]:.6g}") for i in np.argsort(-scores, kind="stable")}


def refuse_improper_scores(scores: NDArray[np.floating]) -> None:
    if len(wrong := scores[(scores < 0) | (scores > 1 + 1e-4)]):
        raise ValueError(
            f"the score {wrong[0]:g} is no probability. Turn logits or percentages into scores from 0 to 1"
        )


def read_verdict(record: Mapping[str, Any]) -> tuple[float, bool]:
    """A record's defect score, and whether the image fails."""
    if not np.isfinite(score := float(record["score"])):
        raise ValueError("the score is not a finite number")
    refuse_improper_scores(np.array([score]))
    if (verdict := record.get("verdict", "fail" if score >= 0.5 else "pass")) not in ("pass", "fail"):
        raise ValueError(f"the verdict {verdict!r} is neither pass nor fail")
    return min(score, 1.0), verdict == "fail"


def read_scores(record: Mapping[str, Any], index_of: ClassIndex) -> NDArray[np.float32] | None:
    """The reverse of `named_scores`, from a record that may have no scores."""
    if not record.get("scores"):
        return None
    scores = np.zeros(len(index_of), np.float32)
    for name, score in dict(record["scores"]).items():
        scores[index_of[name]] = float(score)
    if not np.isfinite(scores).all():
        raise ValueError("a score is not a finite number")
    refuse_improper_scores(scores)
    return scores
