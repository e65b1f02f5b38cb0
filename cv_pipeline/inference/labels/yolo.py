"""A text file for each image, and `data.yaml` with the names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cv_pipeline.arrays import Floats
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels.annotations import Annotations, Shape
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets.keypoints import VISIBLE

_FINE = 4


def _polygon(code: run_lengths.Code) -> Floats:
    """(N, 2) along the pixels' edges. A row has one polygon, so holes and further parts hang on lines of no width."""
    import cv2

    patch, left, top = run_lengths.decode(code)
    pixels = patch.view(np.uint8).repeat(_FINE, 0).repeat(_FINE, 1)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    first, *others = (np.rint((one[:, 0] + 0.5) / _FINE) for one in contours)
    path = [*first, first[0]]
    for loop in others:
        bend = np.array([loop[0, 0], first[0, 1]])
        path += [bend, *loop, loop[0], bend, first[0]]
    corners = np.array(path)
    return np.asarray(corners[np.diff(corners, axis=0, append=corners[:1]).any(1)] + (left, top))


def _numbers(shape: Shape, size: tuple[int, int], points: tuple[str, ...]) -> list[float]:
    if (outline := _polygon(shape.mask) if shape.mask else shape.corners) is not None:
        return list((outline / size).ravel())
    start, end = np.reshape(shape.box, (2, 2)) / size
    numbers = [*(start + end) / 2, *(end - start)]
    for point in map((shape.points or {}).get, points):
        numbers += [*np.divide(point, size).clip(0, 1), VISIBLE] if point else [0, 0, 0]
    return numbers


@contextmanager
def writer(folder: Path, card: ModelCard) -> Iterator[Callable[[Annotations], None]]:
    points, index_of = card.decoding.points, {name: index for index, name in enumerate(card.classes)}
    description: dict[str, Any] = {"names": dict(enumerate(card.classes))}
    if points:
        description |= {"kpt_shape": [len(points), 3], "kpt_names": {index: [*points] for index in index_of.values()}}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, allow_unicode=True), "utf-8")

    def write(image: Annotations) -> None:
        rows = ([index_of[one.label], *_numbers(one, image.size, points)] for one in image.shapes)
        text = "".join(" ".join(f"{round(value, 7):.7g}" for value in row) + "\n" for row in rows)
        image.own_file(folder, ".txt").write_text(text)

    yield write
