"""What the tensor form of every kind of target can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from torch import Tensor

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.images import Pixels
from cv_pipeline.targets import Target

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack

Reader = Callable[[Integers], Tensor]
MakeReader = Callable[[Pixels], Reader]


class Windows(NamedTuple):
    rows: Integers
    """(B,) in the pack."""
    origins: Integers
    """(B, 2) the top left corners."""
    extents: Integers
    """(B, 2) how far the pictures reach from there, up to the windows' side."""


Cutter = Callable[[Windows], Tensor]
MakeCutter = Callable[[Pixels, int], Cutter]
"""Takes a ragged array, and what to fill in beyond a picture's edge."""


class Warp(NamedTuple):
    """Output pixel (x, y) shows the source at `origin + step * (x, y)`."""

    origin: Tensor
    """(B, 2)"""
    step: Tensor
    """(B, 2), negative for a flip."""
    grid: Tensor
    """(B, height, width, 2), the same for `grid_sample`."""

    def move(self, points: Tensor) -> Tensor:
        """(B, ..., 2) points from the source's pixels to the output's."""
        shape = (len(points), *[1] * (points.ndim - 2), 2)
        return (points - self.origin.view(shape)) / self.step.view(shape)


@dataclass(frozen=True)
class TargetBatch(ABC):
    @classmethod
    @abstractmethod
    def reader(cls, pack: "Pack", make_reader: MakeReader) -> Callable[[Integers], Self]:
        """A function from a pack's row numbers to their targets, with no loop over them."""

    @classmethod
    @abstractmethod
    def stack(cls, targets: Sequence[Any]) -> Self: ...

    @abstractmethod
    def unstack(self) -> Sequence[Target]: ...

    @abstractmethod
    def warped(self, warp: Warp) -> Self:
        """The same in the output's pixels. There is no default, which would leave a new kind unmoved."""

    def in_few_shapes(self) -> Self:
        """The same, padded so that a compiled or captured step meets only a few shapes."""
        return self

    def columns(self) -> dict[str, Tensor]:
        return vars(self)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(function, vars(self).values()))


@dataclass(frozen=True)
class SpatialBatch(TargetBatch):
    """For targets that say where things are, and so can be cut into windows."""

    @classmethod
    @abstractmethod
    def window_reader(cls, pack: "Pack", make_cutter: MakeCutter) -> Callable[[Windows], Self]: ...

    @classmethod
    @abstractmethod
    def object_points(cls, pack: "Pack") -> tuple[Integers, Integers, Floats]:
        """Points on the objects: each one's row of the pack, its class, and its (x, y)."""
