"""Choosing the network's input size, so that the labels survive it."""

from typing import Literal, NamedTuple

import numpy as np

from cv_pipeline.images import Resize
from cv_pipeline.parallel import parallel_map
from cv_pipeline.records import Dataset

SIZES = (64, 96, 128, 160, 192, 256, 320, 384, 448, 512, 640)
RECOGNISABLE_PIXELS = 16
_SMALL_QUANTILE = 0.25
_FEWEST_OBJECTS = 5
_MOST_IMAGES = 150


class InputSize(NamedTuple):
    resize: Resize
    """For validation, scoring and prediction."""
    stored: Resize
    """For the training pack, from which the random crops are cut."""
    reason: str


def _size_for_objects(dataset: Dataset) -> tuple[int, str]:
    """The smallest size at which three quarters of each class's objects are large enough to recognise."""
    train = dataset.splits["train"]
    native = round(float(np.median([max(sample.header.size) for sample in train])))
    if native <= SIZES[0]:
        return SIZES[0], "the default"
    # A few images of every class, so that a rare class of small things is measured too.
    quota = np.full(len(dataset.classes), max(_FEWEST_OBJECTS, _MOST_IMAGES // len(dataset.classes)))
    chosen = []
    for sample in sorted(train, key=lambda sample: sample.header.digest):
        if quota[present := list(sample.target.counts())].max(initial=0) > 0:
            quota[present] -= 1
            chosen.append(sample)
    measured = list(parallel_map(lambda sample: sample.target.object_sizes(), chosen))
    labels = np.concatenate([labels for labels, _ in measured])
    shares = np.concatenate(
        [sizes / max(sample.header.size) for (_, sizes), sample in zip(measured, chosen, strict=True)]
    )
    found, counts = np.unique(labels, return_counts=True)
    if not len(found):
        return min(native, SIZES[-1]), "the labels are specks"
    small = {
        label: np.quantile(shares[labels == label], _SMALL_QUANTILE)
        for label in found[counts >= min(_FEWEST_OBJECTS, counts.max())]
    }
    smallest = min(small, key=small.__getitem__)
    needed = RECOGNISABLE_PIXELS / small[smallest]
    if needed <= SIZES[0]:
        return SIZES[0], "the default; the labels survive it"
    size = min(next((size for size in SIZES if size >= needed), SIZES[-1]), native)
    limit = "" if size >= needed else ", the images' own size" if size == native else ", the most that auto chooses"
    return (
        size,
        f"auto{limit}: small '{dataset.classes[smallest]}' objects are {small[smallest] * size:.0f} px across at it",
    )


def choose_size(dataset: Dataset, size: int | None) -> InputSize:
    """`size` is the side of the crop or the long side of the whole image; None chooses it."""
    sizes = np.array([sample.header.size for sample in dataset.splits["train"]])
    reason = "data.size" if size else "the default"
    if not dataset.kind.spatial:
        size = size or SIZES[0]
        if not dataset.kind.croppable:
            return InputSize(Resize("pad", size, size), Resize("pad", size, size), reason)
        mode: Literal["stretch", "crop"] = "stretch" if dataset.samples[0].window else "crop"
        # Room for random crops that need no enlarging, if the images have the detail.
        stored = round(float(np.clip(np.median(sizes.min(axis=1)), size, 1.25 * size)))
        return InputSize(Resize(mode, size, size), Resize(mode, stored, stored), reason)
    if size is None:
        size, reason = _size_for_objects(dataset)
    width, height = np.maximum(np.rint(size * sizes / sizes.max(axis=1, keepdims=True)).max(axis=0), 16)
    resize = Resize("pad", int(height), int(width))
    return InputSize(resize, resize, reason)
