"""Whether the objects are so small and sparse that a detector learns sooner from windows than from whole images."""

import math
from typing import NamedTuple

import numpy as np

from cv_pipeline.records import Dataset
from cv_pipeline.resizing import WINDOW_STEP, Resize
from cv_pipeline.targets import Instances

_LEAST_SIDE, _LEAST_SHARE = 160, 0.5
_LARGE_QUANTILE, _ROOM = 0.9, 1.15
_LEAST_GAIN, _GAIN_IF_SPARSE = 0.5, 1.5
"""In whole objects for each pixel. A run of a few epochs gains more by further steps than it loses by cut objects."""


class Window(NamedTuple):
    side: int
    is_sparse: bool
    """Whether the objects are, so that windows pay in more than a very short run."""


def window_for(dataset: Dataset, resize: Resize) -> Window | None:
    """One that holds the large objects of every class. None where that would save little."""
    images = [
        (one.target[~one.target.ignored], resize.place(one.header.size))
        for one in dataset.splits["train"]
        if isinstance(one.target, Instances) and not one.target.ignored.all()
    ]
    if not images:
        return None
    boxes = [placement.to_input(objects.xyxy.reshape(-1, 2)).reshape(-1, 4) for objects, placement in images]
    every, labels = np.concatenate(boxes), np.concatenate([objects.labels for objects, _ in images])
    lengths = (every[:, 2:] - every[:, :2]).max(1)
    large = max(np.quantile(lengths[labels == label], _LARGE_QUANTILE) for label in np.unique(labels))
    least = max(_ROOM * large, _LEAST_SHARE * max(resize.height, resize.width), _LEAST_SIDE)
    side, held, rng = WINDOW_STEP * math.ceil(least / WINDOW_STEP), 0, np.random.default_rng(0)
    for own in boxes:
        centre = rng.choice(own).reshape(2, 2).mean(0)
        held += int((np.abs(own - np.tile(centre, 2)) <= side / 2).all(1).sum())
    in_windows = held / len(boxes) / resize.pixels_within(side)
    in_inputs = len(every) / len(dataset.splits["train"]) / (resize.height * resize.width)
    if side >= max(resize.height, resize.width) or in_windows < _LEAST_GAIN * in_inputs:
        return None
    return Window(side, is_sparse=in_windows >= _GAIN_IF_SPARSE * in_inputs)
