"""The shapes that annotation tools draw, and which of them make one object."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from cv_pipeline.data.formats.common import as_written
from cv_pipeline.data.formats.objects import NO_BOX, Points
from cv_pipeline.data.formats.shapes import bounds
from cv_pipeline.targets.outlines import Part
from cv_pipeline.targets.regions import Shape

UNNAMED = "object"
"""The class of points that no box or skeleton names."""
IGNORE = "__ignore__"


class Drawn(NamedTuple):
    label: str
    kind: str
    """The tool's own word, for messages."""
    shape: Shape | None
    """None for points, lines and other shapes without an inside."""
    is_box: bool = False
    """Whether it only bounds its object, and so is void in a mask."""
    group: Hashable = None
    """Shapes of one label and one group are the parts of one object."""
    ignored: bool = False
    place: str | None = None
    """In the label file. By default, its number among the image's shapes."""
    numbers: str | None = None
    """As the file has them, where those are not its bounds."""
    points: Points = MappingProxyType({})
    """One point under its own label, or all those of a skeleton."""

    @property
    def is_point(self) -> bool:
        return list(self.points) == [self.label]


@dataclass
class Object:
    label: str
    place: str
    frame: tuple[int, int] | None
    shapes: list[Drawn] = field(default_factory=list)
    points: dict[str, Sequence[float]] = field(default_factory=dict)

    @cached_property
    def box(self) -> Sequence[float]:
        boxes = []
        for shape in (one.shape for one in self.shapes if one.shape is not None):
            in_pixels = self.frame == (1, 1) and isinstance(shape, Mapping)
            boxes.append(np.divide(bounds(shape), shape["size"][::-1] * 2).tolist() if in_pixels else bounds(shape))  # type: ignore[call-overload]
        return NO_BOX if not boxes else boxes[0] if len(boxes) == 1 else bounds([np.reshape(boxes, (-1, 2))])

    @property
    def ignored(self) -> bool:
        return any(one.ignored for one in self.shapes)

    @property
    def written(self) -> str:
        given = self.shapes[0].numbers if self.shapes else "round its points"
        return as_written(self.place, self.label, given or "[{:g}, {:g}, {:g}, {:g}]".format(*self.box))

    def parts(self, *, with_boxes: bool) -> list[Part]:
        shapes = (one.shape for one in self.shapes if one.shape is not None and (with_boxes or not one.is_box))
        return [part for shape in shapes for part in ([dict(shape)] if isinstance(shape, Mapping) else shape)]


def _owner(point: Drawn, objects: dict[Hashable, Object], place: str, frame: tuple[int, int] | None) -> Object | None:
    """That of its group; or else the only box round it, or the image's only object."""
    boxed = [one for one in objects.values() if one.shapes]
    if point.group is not None:
        grouped = (one for key, one in objects.items() if isinstance(key, tuple) and key[1] == point.group)
        return next(grouped, None) or objects.setdefault((UNNAMED, point.group), Object(UNNAMED, place, frame))
    if not boxed:
        return objects.setdefault(UNNAMED, Object(UNNAMED, place, frame))
    x, y, _ = point.points[point.label]
    around = [one for one in boxed if one.box[0] <= x <= one.box[2] and one.box[1] <= y <= one.box[3]]
    return around[0] if len(around) == 1 else boxed[0] if len(boxed) == 1 else None


def objects_of(
    shapes: Sequence[Drawn], frame: tuple[int, int] | None, *, with_points: bool
) -> tuple[list[Object], list[tuple[str, str]]]:
    """Also the kind and detail of each problem."""
    objects: dict[Hashable, Object] = {}
    places, faults = [one.place or f"shape {number}" for number, one in enumerate(shapes, 1)], []
    for number, one in enumerate(shapes):
        is_skeleton = with_points and one.points and not one.is_point
        if one.label != IGNORE and (one.shape is not None or is_skeleton):
            key = number if one.group is None else (one.label, one.group)
            found = objects.setdefault(key, Object(one.label, places[number], frame))
            found.shapes += [one] * (one.shape is not None)
            found.points |= one.points
    for one, place in zip(shapes, places, strict=True):
        if with_points and one.is_point:
            owner = _owner(one, objects, place, frame)
            if owner is None or one.label in owner.points:
                faults.append(
                    (
                        "bad_shape",
                        f"{place}: the point “{one.label}” is left out, as its object is unclear. Group the two",
                    )
                )
            else:
                owner.points |= one.points
    return list(objects.values()), faults
