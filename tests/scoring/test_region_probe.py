"""The probe on boxes and masks, with maps that are a noisy picture of the true classes."""

from pathlib import Path

import numpy as np
import pytest

from cv_pipeline.images import Header
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring import region_probe
from cv_pipeline.scoring.findings import Example
from cv_pipeline.scoring.region_probe import RegionProbe, merged, pooled, sampled_regions
from cv_pipeline.targets import Instances, Mask

CLASSES, SWAPPED, SPURIOUS = ["ground", "a", "b"], {3, 17}, {8}


def scene(task, image):
    """A 96×48 picture in the top half of a map with 4-pixel cells, and its label."""
    rng, kind = np.random.default_rng(image), 1 + image % 2
    x, y = rng.integers(68), rng.integers(20)
    truth, label = np.zeros((2, 48, 96), np.uint8)
    truth[y : y + 28, x : x + 28] = kind * (image not in SPURIOUS)
    label[y : y + 28, x : x + 28] = said = 3 - kind if image in SWAPPED else kind
    features = np.eye(8)[np.pad(truth[2::4, 2::4], [(0, 12), (0, 0)])] + rng.normal(0, 0.2, (24, 24, 8))
    boxes = Instances.labelled([((x, y, x + 28, y + 28), said, False)])
    return features, Mask.of(label) if task == "segmentation" else boxes


def probed(task, count):
    maps, labels = zip(*(scene(task, image) for image in range(count)), strict=True)
    samples = [Sample(str(i), Header(96, 48, 1, ""), one, "train", str(i)) for i, one in enumerate(labels)]
    regions = sampled_regions(dataset := Dataset(Path(), task, "coco", CLASSES, samples, [], (), None))
    features = [pooled([maps[image]], own, np.array([1, 0.5])) for image, own in regions.items()]
    return RegionProbe(dataset, regions, np.concatenate(features))


@pytest.mark.parametrize(("task", "spurious"), [("detection", {}), ("segmentation", {8: (1, 0)})])
def test_swapped_classes_and_masks_of_nothing_are_the_only_suspects(task, spurious):
    regions = probed(task, 160)
    found = {one.image: (one.label, one.prediction) for one in regions.suspects()}
    assert found == {3: (1, 2), 17: (1, 2), **spurious}
    curve = regions.probe.learning_curve("f1")
    assert curve.points[:, 0].tolist() == [20, 40, 80, 160] and not curve.would_help


def test_a_large_data_set_is_sampled_by_whole_images(monkeypatch):
    monkeypatch.setattr(region_probe, "_MOST_REGIONS", 40)
    assert np.unique(probed("segmentation", 60).probe.images, return_counts=True)[1].tolist() == [2] * 20


def test_a_label_that_both_doubt_is_listed_once():
    first, second = (0, 0, 10, 10), (20, 0, 30, 10)
    own = [Example(0, "wrong_class", 1, 2, 0.6, (0, 0, 11, 10)), Example(0, "background", None, 2, 0.5, first)]
    theirs = [Example(0, "wrong_class", 1, 2, 0.9, first), Example(0, "missed", 1, None, 0.7, second)]
    assert sorted(one.weight for one in merged(own, theirs)) == [0.5, 0.7, 0.9]
