"""What all label formats are written from: an image's classes, or its objects and regions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import splitext
from typing import NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.writers import NamedResult
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets import Anomaly, Instances, Mask
from cv_pipeline.targets.fields import Corners
from cv_pipeline.targets.keypoints import LEAST_SHOWN_SCORE, Keypoints
from cv_pipeline.targets.object_masks import ObjectMasks
from cv_pipeline.targets.regions import BACKGROUND_NAMES


class Shape(NamedTuple):
    """In pixels of the upright original."""

    label: str
    box: Sequence[float]
    mask: run_lengths.Code | None = None
    corners: Floats | None = None
    """(4, 2), clockwise."""
    points: Mapping[str, Sequence[float]] | None = None
    """The x and y of those keypoints that were found."""

    @property
    def turned(self) -> tuple[float, float, float]:
        """The width and height of `corners`, and how many degrees clockwise its first side points."""
        assert self.corners is not None
        across, down = self.corners[[1, 3]] - self.corners[0]
        return float(np.hypot(*across)), float(np.hypot(*down)), float(np.degrees(np.arctan2(*across[::-1])) % 360)


class Annotations(NamedTuple):
    folder: Path
    name: str
    """The image's path from there."""
    size: tuple[int, int]
    tags: Sequence[str] = ()
    shapes: Sequence[Shape] = ()

    def own_file(self, folder: Path, suffix: str) -> Path:
        path = folder / f"{splitext(self.name)[0]}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _objects(found: Instances, classes: Sequence[str]) -> list[Shape]:
    masks, corners, points = found.field_of(ObjectMasks), found.field_of(Corners), found.field_of(Keypoints)
    shapes = []
    for row, (label, box) in enumerate(zip(found.labels.tolist(), found.xyxy.tolist(), strict=True)):
        shape = Shape(classes[label], box, masks.code(row) if masks else None, corners.values[row] if corners else None)
        if points:
            named = zip(points.skeleton.names, points.values[row].tolist(), strict=True)
            shape = shape._replace(points={name: (x, y) for name, (x, y, score) in named if score >= LEAST_SHOWN_SCORE})
        if shape.mask is None or run_lengths.area(shape.mask):
            shapes.append(shape._replace(box=run_lengths.bounds(shape.mask)) if shape.mask else shape)
    return shapes


def _regions(mask: Mask, classes: Sequence[str]) -> list[Shape]:
    nothing = (*BACKGROUND_NAMES, *([classes[0].lower()] if isinstance(mask, Anomaly) else []))
    pixels, present = mask.pixels(), (index for index in mask.counts() if classes[index].lower() not in nothing)
    codes = {classes[index]: run_lengths.encode(pixels == index, 0, 0, mask.size) for index in present}
    return [Shape(label, run_lengths.bounds(code), code) for label, code in codes.items()]


def annotations_of(result: NamedResult, card: ModelCard, folder: Path) -> Annotations:
    found, image = result.prediction, Annotations(folder, result.name, result.size)
    if isinstance(found, Instances):
        return image._replace(shapes=_objects(found, card.classes))
    if isinstance(found, Mask):
        return image._replace(shapes=_regions(found, card.classes))
    return image._replace(tags=[card.classes[index] for index in found.counts()])
