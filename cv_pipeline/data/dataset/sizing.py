"""Choosing the network's input, so that the labels survive it: a whole image of some size, or crops and tiles."""

import math
from typing import Literal, NamedTuple

import numpy as np

from cv_pipeline.errors import InputError
from cv_pipeline.parallel import parallel_map
from cv_pipeline.records import Dataset
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Anomaly, Instances

SIZES = (64, 96, 128, 160, 192, 256, 320, 384, 448, 512, 640)
RECOGNISABLE_PIXELS = 16
_SMALL_QUANTILE, _LARGE_QUANTILE = 0.25, 0.9
_FEWEST_OBJECTS = 5
_MOST_IMAGES = 150
_LEAST_BOX_CROP, _LEAST_MASK_CROP = 128, 256
"""A thin region's size says little of how much must be seen round it to tell its class."""
_OBJECTS_ACROSS_A_CROP = 2.5
_ANOMALY_TILE = 336

Crop = int | Literal["auto"] | None


class InputSize(NamedTuple):
    resize: Resize
    """For validation, scoring and prediction."""
    stored: Resize
    """For the training pack, from which the random crops are cut."""
    size: int
    """The `data.size` that gives it."""
    reason: str
    small_objects: float = math.inf
    """Their size in the input's pixels, where it is tiled."""

    def __str__(self) -> str:
        resize = self.resize
        if not resize.tiled:
            return f"{resize.width}×{resize.height} ({self.reason})"
        scale = "at their own size" if resize.scale == 1 else f"shrunk to {resize.scale:.0%}"
        return f"crops and tiles of {resize.width}×{resize.height}, from images {scale} ({self.reason})"


class _Objects(NamedTuple):
    """Sizes as shares of the image's long side."""

    small: float
    """Three quarters of every class's objects are at least this large."""
    small_class: str
    large: float

    @property
    def needed(self) -> float:
        """The long side at which the small ones are large enough to recognise."""
        return RECOGNISABLE_PIXELS / self.small

    def at(self, size: int) -> str:
        return f"small '{self.small_class}' objects are {self.small * size:.0f} px across"


def _measure(dataset: Dataset) -> _Objects:
    # A few images of every class, so that a rare class of small things is measured too.
    quota = np.full(len(dataset.classes), max(_FEWEST_OBJECTS, _MOST_IMAGES // len(dataset.classes)))
    chosen = []
    for sample in sorted(dataset.splits["train"], key=lambda sample: sample.header.digest):
        if quota[present := list(sample.target.counts())].max(initial=0) > 0:
            quota[present] -= 1
            chosen.append(sample)
    measured = list(parallel_map(lambda sample: sample.target.object_sizes(), chosen, chunk_size=1))
    labels, background = np.concatenate([labels for labels, _ in measured]), dataset.background()
    shares = np.concatenate(
        [sizes / max(sample.header.size) for (_, sizes), sample in zip(measured, chosen, strict=True)]
    )
    found, counts = np.unique(labels[labels != background], return_counts=True)
    if not len(found):
        return _Objects(1 / max(chosen[0].header.size), dataset.classes[dataset.rarest_class()], 0)
    small = {
        label: np.quantile(shares[labels == label], _SMALL_QUANTILE)
        for label in found[counts >= min(_FEWEST_OBJECTS, counts.max())]
    }
    smallest = min(small, key=small.__getitem__)
    large = (np.quantile(shares[labels == label], _LARGE_QUANTILE) for label in small)
    return _Objects(float(small[smallest]), dataset.classes[smallest], float(max(large)))


def _for_whole_image_labels(dataset: Dataset, size: int, reason: str, centre_crop: bool) -> InputSize:
    is_cut_out = bool(dataset.samples[0].window)
    if not (is_cut_out or (centre_crop and dataset.kind.croppable)):
        return InputSize(Resize("pad", size, size), Resize("pad", size, size), size, reason)
    mode: Literal["stretch", "crop"] = "stretch" if is_cut_out else "crop"
    # Room for random crops that need no enlarging, if the images have the detail.
    short_side = np.median([min(sample.header.size) for sample in dataset.splits["train"]])
    stored = round(float(np.clip(short_side, size, (1.25 if centre_crop else 1) * size)))
    return InputSize(Resize(mode, size, size), Resize(mode, stored, stored), size, reason)


def _whole(dataset: Dataset, size: int, reason: str) -> InputSize:
    sizes = np.array([sample.header.size for sample in dataset.splits["train"]])
    width, height = np.maximum(np.rint(size * sizes / sizes.max(axis=1, keepdims=True)).max(axis=0), 16)
    resize = Resize("pad", int(height), int(width))
    return InputSize(resize, resize, size, reason)


def _tiled(dataset: Dataset, objects: _Objects, native: int, size: int | None, crop: Crop, reason: str) -> InputSize:
    size = min(native, size or math.ceil(max(objects.needed, SIZES[-1])))
    large = objects.large * size
    if not isinstance(crop, int):
        wanted = max(_LEAST_BOX_CROP if dataset.kind is Instances else _LEAST_MASK_CROP, _OBJECTS_ACROSS_A_CROP * large)
        crop = next((side for side in SIZES if side >= wanted), SIZES[-1])
    # Most boxes then lie whole in some tile.
    overlap = round(min(crop / 2, max(crop / 4, 1.5 * large + 8 if dataset.kind is Instances else 0)))
    resize = Resize("tiles", crop, crop, size / native, overlap)
    return InputSize(resize, resize, size, reason, objects.small * size)


def _for_anomalies(dataset: Dataset, size: int, crop: Crop) -> InputSize:
    """Whole images are stretched to the usual shape, as the edge of a letterbox would look like a defect."""
    native, reason = native_size(dataset), "data.crop" if isinstance(crop, int) else "data.size"
    if isinstance(crop, int) or (crop == "auto" and min(size, native) > SIZES[-1]):
        side, size = crop if isinstance(crop, int) else _ANOMALY_TILE, min(size, native)
        resize = Resize("tiles", side, side, size / native, side // 8)
    else:
        aspect = float(np.median([one.header.width / one.header.height for one in dataset.splits["train"]]))
        height, width = (max(16, round(size * min(1, share))) for share in (1 / aspect, aspect))
        resize = Resize("stretch", height, width)
    return InputSize(resize, resize, size, reason)


def native_size(dataset: Dataset) -> int:
    """The long side of the median training image."""
    return round(float(np.median([max(sample.header.size) for sample in dataset.splits["train"]])))


def choose_size(dataset: Dataset, size: int | None, crop: Crop = None, *, centre_crop: bool = False) -> InputSize:
    """`size` is the long side of the image, or the side of a classifier's `centre_crop`; None chooses it."""
    if not dataset.kind.spatial:
        if isinstance(crop, int):
            raise InputError(
                f"data.crop is for detection and segmentation. For {dataset.task}, data.size is the input's side; "
                "data.crops=true classifies boxes."
            )
        return _for_whole_image_labels(dataset, size or SIZES[0], "data.size" if size else "the default", centre_crop)
    native = native_size(dataset)
    if dataset.kind is Anomaly:
        return _for_anomalies(dataset, size or native, crop)
    if isinstance(crop, int):
        return _tiled(dataset, _measure(dataset), native, size, crop, "data.crop")
    if size or native <= SIZES[0]:
        return _whole(dataset, size or SIZES[0], "data.size" if size else "the default")
    objects = _measure(dataset)
    if objects.needed <= SIZES[0]:
        return _whole(dataset, SIZES[0], "the default; the labels survive it")
    if crop == "auto" and min(objects.needed, native) > SIZES[-1]:
        reason = f"auto: in a whole image of {SIZES[-1]} pixels, {objects.at(SIZES[-1])}"
        return _tiled(dataset, objects, native, None, crop, reason)
    size = min(next((size for size in SIZES if size >= objects.needed), SIZES[-1]), native)
    limit = ", the images' own size" if size == native else ", the most that auto chooses"
    return _whole(dataset, size, f"auto{limit * (size < objects.needed)}: {objects.at(size)} at it")
