"""The shapes that annotation tools draw, and which of them make one object."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from cv_pipeline.data.formats.common import as_written
from cv_pipeline.data.formats.objects import NO_BOX, Points
from cv_pipeline.data.formats.shapes import bounds
from cv_pipeline.targets.outlines import Part
from cv_pipeline.targets.regions import BACKGROUND_NAMES, Shape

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
        return self.label == IGNORE or any(one.ignored for one in self.shapes)

    @property
    def written(self) -> str:
        given = self.shapes[0].numbers if self.shapes else "round its points"
        return as_written(self.place, self.label, given or "[{:g}, {:g}, {:g}, {:g}]".format(*self.box))

    def parts(self, *, with_boxes: bool) -> list[Part]:
        shapes = (one.shape for one in self.shapes if one.shape is not None and (with_boxes or not one.is_box))
        return [part for shape in shapes for part in ([dict(shape)] if isinstance(shape, Mapping) else shape)]


def _box_round(points: Points, boxes: Sequence[Object]) -> Object | None:
    """The only box round the points' middle, or else the image's only box."""
    x, y = np.mean([point[:2] for point in points.values() if point[2]] or [(np.nan, np.nan)], 0)
    around = [one for one in boxes if one.box[0] <= x <= one.box[2] and one.box[1] <= y <= one.box[3]]
    return around[0] if len(around) == 1 else boxes[0] if len(boxes) == 1 else None


def _add_points(
    shapes: Sequence[Drawn], objects: dict[Hashable, Object], frame: tuple[int, int] | None
) -> Iterator[str]:
    """Gives what is left out. Points that are grouped with each other go together."""
    boxes, sets = list(objects.values()), dict[Hashable, list[Drawn]]()
    of_group = {shape.group: one for one in reversed(boxes) for shape in one.shapes if shape.group is not None}
    for number, one in enumerate(shapes):
        sets.setdefault(number if one.group is None else ("group", one.group), []).append(one)
    # Points that all have one name mark one thing each.
    are_marks = len({name for one in shapes for name in one.points}) == 1
    for key, (first, *others) in sets.items():
        points = {name: point for one in (first, *others) for name, point in one.points.items()}
        label = next((one.label for one in (first, *others) if not one.is_point), None)
        free = [one for one in boxes if label in (None, one.label) and (label is None or not one.points)]
        owner = of_group.get(first.group) or _box_round(points, free)
        is_whole = label is not None or first.group is not None
        if owner is None and (is_whole or not boxes):
            alone = key if is_whole or are_marks else UNNAMED
            owner = objects.setdefault(("points", alone), Object(label or UNNAMED, str(first.place), frame))
        for one in (first, *others):
            if owner is None or not owner.points.keys().isdisjoint(one.points):
                yield f"{one.place}: the {one.kind} “{one.label}” is left out. Group it with the rest of its object"
            else:
                owner.points |= one.points


def objects_of(shapes: Sequence[Drawn], frame: tuple[int, int] | None, task: str) -> tuple[list[Object], list[str]]:
    """Also which points have no clear object. For the richer tasks, those labelled `IGNORE` are among the objects."""
    objects: dict[Hashable, Object] = {}
    placed = [one._replace(place=one.place or f"shape {number}") for number, one in enumerate(shapes, 1)]
    for number, one in enumerate(placed):
        if one.shape is not None and one.label not in ((IGNORE,) if task == "detection" else BACKGROUND_NAMES):
            key = number if one.group is None else (one.label, one.group)
            objects.setdefault(key, Object(one.label, str(one.place), frame)).shapes.append(one)
    faults = list(_add_points([one for one in placed if one.points], objects, frame)) if task == "keypoints" else []
    return list(objects.values()), faults
