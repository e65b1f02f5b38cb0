"""What an object may have besides its box and class, and the one way in which all of that is indexed and moved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.drawing import Figure
from cv_pipeline.ops.boxes import around
from cv_pipeline.ops.rotated_boxes import enclosing

Array = Any
"""Of NumPy in `Instances`, with a row for each object. Of torch in a batch, with the images before the objects."""
TRACK = "track"
"""The field of an object's id in a video."""
Move = Callable[[Array], Array]
"""From (..., 2) points as x, y to where they go."""


def _arrays(owner: object) -> dict[str, Array]:
    return {name: value for name, value in vars(owner).items() if hasattr(value, "shape")}


@dataclass(frozen=True, eq=False)
class Field(ABC):
    """Any further attribute that is an array is a column too."""

    values: Array

    shape: ClassVar[tuple[int, ...]] = ()
    """Of one object's value."""

    @abstractmethod
    def moved(self, move: Move) -> Self:
        """The same once the image has been shifted, scaled, flipped or turned."""

    def in_frame(self, size: tuple[int, int]) -> Self:
        """As a part of a picture of (width, height)."""
        return self

    def packed(self) -> Self:
        """With columns of numbers alone, as a batch needs them."""
        return self

    def boxes(self) -> Floats | None:
        """(N, 4), if it tells where its objects are."""
        return None

    def merged(self, box: Floats) -> Self:
        """One row from those of an object's parts, the best first, which together fill `box`."""
        return replace(self, **{name: column[:1] for name, column in _arrays(self).items()})

    def figure(self, row: int) -> Figure:
        return Figure()

    @classmethod
    def from_outputs(cls, values: Array, boxes: Floats, points: Sequence[str]) -> Self:
        """From a network's output of this name. `points` are the names of the model's keypoints."""
        return cls(values)

    @classmethod
    def from_json(cls, values: Sequence[Any], points: Sequence[str] = ()) -> Self:
        """An object whose value is null gets NaN."""
        rows = [np.full(cls.shape, np.nan) if value is None else np.array(value, np.float64) for value in values]
        if wrong := [row for row in rows if row.shape != cls.shape]:
            raise ValueError(f"{wrong[0].tolist()} is no {cls.__name__.lower()}")
        return cls(np.reshape(rows, (-1, *cls.shape)))

    def to_json(self) -> list[Any]:
        known = np.isfinite(self.values).all(tuple(range(1, self.values.ndim)))
        values = self.values.astype(np.float64).round(6).tolist()
        return [value if is_known else None for value, is_known in zip(values, known, strict=True)]

    def to_columns(self, name: str, *, for_coco: bool = False) -> dict[str, list[Any]]:
        """Its keys in a prediction's JSON, each with a value for every object."""
        return {name: self.to_json()}


class Number(Field):
    """Such as a weight or a grade, which does not depend on where the object is."""

    def moved(self, move: Move) -> Self:
        return self


class Verbatim(Field):
    """Names or ids, which are written as they are."""

    def moved(self, move: Move) -> Self:
        return self

    def to_json(self) -> list[Any]:
        return list(self.values.tolist())


class Point(Field):
    """An x and a y in the image's pixels. It may lie outside its box, and outside a window."""

    shape = (2,)

    def moved(self, move: Move) -> Self:
        return replace(self, values=move(self.values))


class Corners(Field):
    """Of a rotated box, in order round it."""

    shape = (4, 2)

    def moved(self, move: Move) -> Self:
        return replace(self, values=move(self.values))

    def boxes(self) -> Floats:
        return around(self.values)

    def merged(self, box: Floats) -> Self:
        return replace(self, values=enclosing(self.values.reshape(-1, 2))[None])

    def figure(self, row: int) -> Figure:
        return Figure([self.values[row]])

    @classmethod
    def from_json(cls, values: Sequence[Any], points: Sequence[str] = ()) -> Self:
        rows = [np.array(value, np.float64) for value in values]
        if not all(row.size == 8 and np.isfinite(row).all() for row in rows):
            raise ValueError("each box needs `corners`: four pairs of x and y")
        corners = np.reshape(rows, (-1, 4, 2))
        # Another tool's may come in any order.
        offsets = corners - corners.mean(1, keepdims=True)
        return cls(np.take_along_axis(corners, np.arctan2(offsets[..., 1:], offsets[..., :1]).argsort(1), 1))


SomeField = TypeVar("SomeField", bound=Field)


def _column_name(field: str, attribute: str) -> str:
    return field if attribute == "values" else f"{field}.{attribute}"


class PerObject:
    """For dataclasses of objects. Their columns are whichever attributes are arrays, and their `fields`.

    So nothing lists the columns, and a new one cannot be left behind.
    """

    fields: Mapping[str, Field]

    def columns(self) -> dict[str, Array]:
        return _arrays(self) | {
            _column_name(name, attribute): column
            for name, field in self.fields.items()
            for attribute, column in _arrays(field).items()
        }

    def with_columns(self, columns: Mapping[str, Array]) -> Self:
        fields = {
            name: replace(field, **{one: columns[_column_name(name, one)] for one in _arrays(field)})
            for name, field in self.fields.items()
        }
        return type(self)(**(vars(self) | {name: columns[name] for name in _arrays(self)} | {"fields": fields}))

    def field_of(self, kind: type[SomeField]) -> SomeField | None:
        return next((field for field in self.fields.values() if isinstance(field, kind)), None)

    def with_fields(self, change: Callable[[Field], Field]) -> Self:
        return type(self)(**(vars(self) | {"fields": {name: change(field) for name, field in self.fields.items()}}))

    def map(self, function: Callable[[Array], Array]) -> Self:
        return self.with_columns({name: function(column) for name, column in self.columns().items()})

    def moved_fields(self, move: Move) -> dict[str, Field]:
        return {name: field.moved(move) for name, field in self.fields.items()}
