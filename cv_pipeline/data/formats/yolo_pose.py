"""What a YOLO data set's YAML file says of its keypoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.data.formats.common import reading_as
from cv_pipeline.data.formats.objects import Points, skeleton_of
from cv_pipeline.errors import InputError
from cv_pipeline.targets.keypoints import COCO_POINTS, VISIBLE, mirrored_by_name

_MOST_POINTS = 1000


class Pose:
    def __init__(self, path: Path, description: Mapping[str, Any]) -> None:
        if "kpt_shape" not in description:
            raise InputError(
                f"The YOLO labels of {path} need a data.yaml with `kpt_shape: [POINTS, 3]` for their keypoints."
            )
        with reading_as("a YOLO pose data set", path):
            self.count, self.numbers = map(int, description["kpt_shape"])
            listed, partners = description.get("kpt_names") or {}, tuple(map(int, description.get("flip_idx") or ()))
            self.of_class = (
                {int(key): list(names) for key, names in listed.items()}
                if isinstance(listed, dict)
                else {0: list(listed)}
            )
            is_named = all(len(names) == len(set(names)) == self.count for names in self.of_class.values())
            if not (0 < self.count <= _MOST_POINTS and self.numbers in (2, 3) and is_named):
                raise ValueError("kpt_shape must be [points, 2 or 3], and kpt_names must name each point once")
            if partners and [partners[partner] for partner in partners] != list(range(self.count)):
                raise ValueError(f"flip_idx must give the partner of each of the {self.count} points")
        numbered = COCO_POINTS if partners == mirrored_by_name(COCO_POINTS) else map(str, range(1, self.count + 1))
        self.of_class = self.of_class or {0: list(numbered)}
        names, *others = lists = list(self.of_class.values())
        self.skeleton = skeleton_of(list(dict.fromkeys(name for own in lists for name in own)))
        # Tools write 0, 1, 2, … where nobody has given the pairs. One list cannot be true of classes with other points.
        if partners not in ((), tuple(range(self.count))) and all(own == names for own in others):
            self.skeleton = self.skeleton._replace(mirrored=partners)

    def points(self, label: int, numbers: Sequence[float]) -> Points:
        """Those of one row. None, if it has too few or too many numbers."""
        if len(numbers) != self.numbers * self.count:
            return {}
        values, names = (
            np.reshape(numbers, (-1, self.numbers)),
            self.of_class.get(label) or next(iter(self.of_class.values())),
        )
        # Without a visibility, an unlabelled point is written as 0 0.
        visibility = values[:, 2] if self.numbers == 3 else VISIBLE * (values > 0).any(1)
        return dict(zip(names, np.column_stack([values[:, :2], visibility]).tolist(), strict=True))
