"""Boxes and masks as regions with one class each, so that a probe can judge them as it does whole images."""

from collections.abc import Iterable, Sequence
from functools import partial, singledispatch
from typing import NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.images import Window
from cv_pipeline.ops import boxes as box_ops
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.findings import Example, heaviest_first
from cv_pipeline.scoring.out_of_fold import FEWEST_IN_A_FOLD, Probe
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.scoring.segmentation import CONFIDENT
from cv_pipeline.targets import VOID, Instances, Label, Mask, Target

_MOST_REGIONS, _MOST_BOXES = 12_000, 200
"""In all, and of one image. A model learns the less by heart, the more labels there are."""
_GRID = np.stack(np.meshgrid(*[np.linspace(0.2, 0.8, 4)] * 2), -1).reshape(-1, 2)
"""Where a box is read, as shares of its sides."""
_MASK_POINTS, _MASK_SIDE = 48, 256
_EMPTY_BOXES, _EMPTY_TRIES, _MOST_COVERED = 3, 30, 0.1
_NOTHING = -1
_SAME_BOX, _LEAST_SCORE = 0.5, 0.5


class Region(NamedTuple):
    label: int
    points: Floats
    """(N, 2) x and y, as shares of the image's sides."""
    window: Window | None = None
    share: float = 1.0
    """Of the image, that a mask's class covers."""


@singledispatch
def _regions_of(target: Target, size: tuple[int, int], rng: np.random.Generator) -> list[Region]:
    raise NotImplementedError


@_regions_of.register
def _(target: Instances, size: tuple[int, int], rng: np.random.Generator) -> list[Region]:
    """Its boxes, and a few like them where nothing is labelled."""
    boxes, objects = target.xyxy / np.tile(size, 2), np.flatnonzero(~target.ignored)[:_MOST_BOXES]
    sides = rng.choice(boxes[objects, 2:] - boxes[objects, :2] if len(objects) else [(0.25, 0.25)], _EMPTY_TRIES)
    tried = np.hstack([starts := rng.random(sides.shape) * (1 - sides), starts + sides])
    is_empty = box_ops.shared_area(tried[:, None], boxes).sum(1) <= _MOST_COVERED * box_ops.area(tried)
    labelled = zip(target.labels[objects].tolist(), boxes[objects], target[objects].windows(), strict=True)
    return [
        Region(label, box[:2] + _GRID * (box[2:] - box[:2]), window)
        for label, box, window in (*labelled, *((_NOTHING, box, None) for box in tried[is_empty][:_EMPTY_BOXES]))
    ]


@_regions_of.register
def _(target: Mask, size: tuple[int, int], rng: np.random.Generator) -> list[Region]:
    """All the pixels of each class together."""
    step = max(1, max(size) // _MASK_SIDE)
    pixels, regions = target.pixels()[step // 2 :: step, step // 2 :: step], []
    for label in np.flatnonzero(np.bincount(pixels.ravel())[:VOID]).tolist():
        own = np.flatnonzero(pixels == label)
        y, x = np.unravel_index(rng.choice(own, _MASK_POINTS), pixels.shape)
        regions.append(
            Region(label, (np.column_stack([x, y]) + 0.5) / pixels.shape[::-1], None, len(own) / pixels.size)
        )
    return regions


def sampled_regions(dataset: Dataset) -> dict[int, list[Region]]:
    """By training image, in order. Of a large data set, they are those of some of the images."""
    samples, rng, found, count = dataset.splits["train"], np.random.default_rng(0), {}, 0
    for image in rng.permutation(len(samples)).tolist():
        if regions := _regions_of(samples[image].target, samples[image].header.size, rng):
            found[image] = regions
        if (count := count + len(regions)) >= _MOST_REGIONS:
            break
    return dict(sorted(found.items())) if len(found) >= FEWEST_IN_A_FOLD else {}


def pooled(maps: Sequence[Floats], regions: Sequence[Region], filled: Floats) -> Floats:
    """(regions, C) from (rows, columns, C) maps, of whose width and height the picture fills the shares `filled`."""
    x, y = (np.stack([one.points for one in regions]) * filled).clip(0, 1 - 1e-6).transpose(2, 0, 1)
    return np.hstack([one[(y * len(one)).astype(int), (x * one.shape[1]).astype(int)].mean(1) for one in maps])


class RegionProbe:
    def __init__(self, dataset: Dataset, regions: dict[int, list[Region]], features: Floats) -> None:
        self.regions = [one for own in regions.values() for one in own]
        classes = [*dataset.classes, *["nothing"] * (dataset.kind is Instances)]
        self.probe = Probe(
            dataset,
            features,
            [Label(one.label % len(classes)) for one in self.regions],
            np.repeat(list(regions), [len(own) for own in regions.values()]),
            partial(ClassificationScorer, classes, ScoringOptions()),
        )

    def suspects(self) -> Iterable[Example]:
        """With weights that mean what the trained model's do."""
        probe = self.probe
        for region, image, found in zip(self.regions, probe.images.tolist(), probe.predictions, strict=True):
            assert isinstance(found, Label)
            # A faint object looks like nothing to so weak a judge, so those are left to the model.
            if region.label in (_NOTHING, found.index) or found.index == len(probe.dataset.classes):
                continue
            if found.score > (_LEAST_SCORE if region.window else CONFIDENT):
                # Squared, so that it goes before the model only where it is sure.
                weight = found.score**2 if region.window else region.share
                yield Example(image, "wrong_class", region.label, found.index, weight, region.window)


def _are_of_one_label(first: Example, second: Example) -> bool:
    if first.label is None or first.label != second.label:
        return False
    return not first.window or bool(box_ops.iou(np.array(first.window), np.array(second.window)) >= _SAME_BOX)


def merged(own: Iterable[Example], probed: Iterable[Example]) -> list[Example]:
    """The model's suspects and the probe's. Where both doubt a label, the surer one speaks."""
    by_image: dict[int, list[Example]] = {}
    for one in own:
        by_image.setdefault(one.image, []).append(one)
    for one in probed:
        others = by_image.setdefault(one.image, [])
        twins = [other for other in others if _are_of_one_label(one, other)]
        others[:] = [other for other in others if other not in twins] + heaviest_first([*twins, one])[:1]
    return [one for own in by_image.values() for one in own]
