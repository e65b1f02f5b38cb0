"""A further field of `Instances` travels wherever its box does."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import cv_pipeline
from cv_pipeline.data.augment.albumentations_stage import AlbumentationsStage
from cv_pipeline.data.target_batches import BoxBatch, SpatialBatch, TargetBatch
from cv_pipeline.images import Header
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Instances, Label, Target
from cv_pipeline.targets.fields import Field, Number, Point
from tests.helpers import save, write


def centres(objects):
    return (objects.xyxy[:, :2] + objects.xyxy[:, 2:]) / 2


def random_objects(rng, count, frame=None):
    """Each one's point is its box's centre, and its number is its class."""
    start = rng.uniform(0, 20, (count, 2))
    labels = rng.integers(5, size=count)
    plain = Instances(np.hstack([start, start + rng.uniform(2, 9, (count, 2))]), labels, labels == 4, frame=frame)
    return replace(plain, fields={"centre": Point(centres(plain)), "grade": Number(labels.astype(float))})


@pytest.mark.parametrize("seed", range(5))
def test_indexing_joining_fitting_and_batching_carry_every_field(seed):
    rng = np.random.default_rng(seed)
    objects, others = random_objects(rng, 8), [random_objects(rng, count) for count in (3, 0, 6)]
    results = [
        objects[rng.permutation(8)[:5]],
        objects.moved(lambda points: points - (3, 2)),
        objects.renumbered(np.array([0, -1, 2, 3, 4]), 5),
        Instances.concatenate([objects, *others]),
        *BoxBatch.stack(others).in_few_shapes().unstack(),
        *(random_objects(rng, 4, (40, 30)).fitted(Header(30, 40, turn, ""), pytest.fail) for turn in (5, 6, 7, 8)),
        random_objects(rng, 4, (40, 30)).fitted(Header(80, 60, 1, ""), lambda *_: None),
    ]
    for result in results:
        assert np.allclose(result.fields["centre"].values, centres(result), atol=1e-4)
        assert np.array_equal(result.fields["grade"].values, result.labels)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A white spot off the centre of each box."""
    root, rng, images, annotations = tmp_path_factory.mktemp("spots"), np.random.default_rng(0), [], []
    for number in range(16):
        x, y = rng.integers(10, 60, 2).tolist()
        pixels = rng.integers(40, size=(100, 120, 3), dtype=np.uint8)
        pixels[y + 4 : y + 12, x + 18 : x + 26] = 255
        images.append({"id": number, "file_name": save(root / f"{number}.png", pixels).name})
        annotations.append({"image_id": number, "category_id": 1, "bbox": [x, y, 30, 30], "spot": [x + 22, y + 8]})
    write(root / "labels.json", {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]})
    return root


@pytest.mark.parametrize(
    "options",
    [
        "augment.flip_vertical=0.5",
        "data.crop=48 data.size=120",
        "augment=overhead",
        "augment.transforms=[{_target_:albumentations.Affine,rotate:[-60,60],p:1}]",
        "augment.transforms=[{_target_:albumentations.RandomCrop,height:40,width:50}]",
    ],
)
def test_a_point_stays_on_its_spot_through_crops_and_augmentation(spots, options):
    plain = "model.pretrained=false", "model.width=8", "data.size=64", "data.fields={spot:point}"
    _, data = cv_pipeline.assemble(spots, *plain, *options.split())
    gaps = []
    for epoch in range(4):
        data.sampler.set_epoch(epoch)
        for batch in (data.on_after_batch_transfer(one, 0) for one in data.train_dataloader()):
            for image, objects in zip(batch.images.numpy(), batch.targets.unstack(), strict=True):
                white = np.argwhere(image[0] > 175)[:, ::-1] + 0.5
                if (
                    len(objects)
                    and len(white)
                    and white.min() > 2
                    and (white.max(0) < np.subtract(image.shape[:0:-1], 2)).all()
                ):
                    gaps.append(np.abs(white.mean(0) - objects.fields["spot"].values[0]).max())
    assert len(gaps) > 15 and np.median(gaps) < 0.5 and np.quantile(gaps, 0.9) < 1.5


def test_a_kind_or_a_field_that_does_not_say_how_it_moves_fails_at_once():
    def complete_but_for(base, method):
        members = {name: getattr(Label, name, None) for name in base.__abstractmethods__ - {method}}
        return dataclass(frozen=True)(type("Forgetful", (base,), members))

    for base, method in ((Target, "fitted"), (TargetBatch, "warped"), (SpatialBatch, "warped")):
        with pytest.raises(TypeError, match=method):
            complete_but_for(base, method)()
    with pytest.raises(TypeError, match="moved"):
        complete_but_for(Field, "moved")(np.zeros(1))
    with pytest.raises(TypeError, match="unmoved"):
        AlbumentationsStage([], complete_but_for(Target, ""), Resize("pad", 8, 8))
