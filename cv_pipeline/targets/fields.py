"""What an object may have besides its box and class, and the one way in which all of that is indexed and moved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

Array = Any
"""Of NumPy in `Instances`, with a row for each object. Of torch in a batch, with the images before the objects."""
Move = Callable[[Array], Array]
"""From (..., 2) points as x, y to where they go."""


@dataclass(frozen=True, eq=False)
class Field(ABC):
    values: Array

    shape: ClassVar[tuple[int, ...]] = ()
    """Of one object's value."""

    @abstractmethod
    def moved(self, move: Move) -> Self:
        """The same once the image has been shifted, scaled, flipped or turned."""

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        """An object whose value is null gets NaN."""
        rows = [np.full(cls.shape, np.nan) if value is None else np.array(value, np.float64) for value in values]
        if wrong := [row for row in rows if row.shape != cls.shape]:
            raise ValueError(f"{wrong[0].tolist()} is no {cls.__name__.lower()}")
        return cls(np.reshape(rows, (-1, *cls.shape)))

    def to_json(self) -> list[Any]:
        known = np.isfinite(self.values).all(tuple(range(1, self.values.ndim)))
        values = self.values.astype(np.float64).round(6).tolist()
        return [value if is_known else None for value, is_known in zip(values, known, strict=True)]


class Number(Field):
    """Such as a weight or a grade, which does not depend on where the object is."""

    def moved(self, move: Move) -> Self:
        return self


class Text(Field):
    def moved(self, move: Move) -> Self:
        return self

    def to_json(self) -> list[Any]:
        return list(self.values.tolist())


class Point(Field):
    """An x and a y in the image's pixels. It may lie outside its box, and outside a window."""

    shape = (2,)

    def moved(self, move: Move) -> Self:
        return replace(self, values=move(self.values))


FIELD_KINDS: dict[str, type[Field]] = {"number": Number, "point": Point}
"""Those that a data set can bring."""


class PerObject:
    """For dataclasses of objects. Their columns are whichever attributes are arrays, and their `fields`.

    So nothing lists the columns, and a new one cannot be left behind.
    """

    fields: Mapping[str, Field]

    def columns(self) -> dict[str, Array]:
        own = {name: value for name, value in vars(self).items() if hasattr(value, "shape")}
        return own | {name: field.values for name, field in self.fields.items()}

    def with_columns(self, columns: Mapping[str, Array]) -> Self:
        own = {name: column for name, column in columns.items() if name not in self.fields}
        fields = {name: replace(field, values=columns[name]) for name, field in self.fields.items()}
        return type(self)(**(vars(self) | own | {"fields": fields}))

    def map(self, function: Callable[[Array], Array]) -> Self:
        return self.with_columns({name: function(column) for name, column in self.columns().items()})

    def moved_fields(self, move: Move) -> dict[str, Field]:
        return {name: field.moved(move) for name, field in self.fields.items()}
