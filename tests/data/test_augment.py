import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import cv_pipeline
from cv_pipeline.config.conf_folder import groups
from cv_pipeline.data.loading.batches import BatchSampler
from cv_pipeline.resizing import PAD_GREY
from tests.helpers import save, voc, write

SIZES = [(96, 64), (64, 96), (96, 96)]
TRANSFORMS = "augment.transforms=[{_target_:albumentations.%s}]"


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """A red block on blue, labelled both by a box and by a mask."""
    root, rng = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0)
    for number in range(24):
        size, (x, y), (width, height) = SIZES[number % 3], rng.integers(0, 30, 2), rng.integers(18, 34, 2)
        picture, mask = Image.new("RGB", size, (0, 0, 255)), Image.new("L", size)
        picture.paste((255, 0, 0), (x, y, x + width, y + height))
        mask.paste(1, (x, y, x + width, y + height))
        save(root / f"JPEGImages/{number}.png", picture)
        save(root / f"SegmentationClass/{number}.png", mask)
        write(root / f"Annotations/{number}.xml", voc([("block", (x + 1, y + 1, x + width, y + height))], size))
    return root


def augmented(root, task, *overrides):
    _, data = cv_pipeline.assemble(
        root, *overrides, task=task, model={"pretrained": False, "width": 16}, data={"size": 64}
    )
    for epoch in range(3):
        data.sampler.set_epoch(epoch)
        for batch in data.train_dataloader():
            batch = data.on_after_batch_transfer(batch, 0)
            yield from zip(batch.images.numpy(), batch.targets.unstack(), strict=True)


PIPELINES = [
    *([f"augment={name}"] for name in groups()["augment"]),
    ["augment.zoom=[0.5,2.5]", "augment.flip_vertical=0.5", "augment.shift=0.3"],
    [TRANSFORMS % "RandomCrop,height:32,width:40"],
    [TRANSFORMS % "RandomResizedCrop,size:[64,64],scale:[0.5,1]"],
    [TRANSFORMS % "Resize,height:40,width:40"],
    [TRANSFORMS % "RandomRotate90,p:1"],
    [TRANSFORMS % "Resize,height:200,width:120"],
]


@pytest.mark.parametrize("overrides", PIPELINES, ids=str)
def test_boxes_still_cover_their_objects(blocks, overrides):
    overlaps = []
    for image, boxes in augmented(blocks, "detection", *overrides):
        red = Image.fromarray(image[0] - image[2] > 90).getbbox()
        if len(boxes) and not boxes.ignored[0] and boxes.xywh[0, 2:].min() > 6:
            box = boxes.xyxy[0]
            shared = (np.minimum(red[2:], box[2:]) - np.maximum(red[:2], box[:2])).clip(0).prod()
            overlaps.append(shared / (np.prod(np.subtract(red[2:], red[:2])) + boxes.xywh[0, 2:].prod() - shared))
    assert len(overlaps) > 15 and np.median(overlaps) > 0.85 and min(overlaps) > 0.55


@pytest.mark.parametrize("overrides", PIPELINES, ids=str)
def test_masks_still_cover_their_objects(blocks, overrides):
    red, blue = [], []
    for image, mask in augmented(blocks, "segmentation", *overrides):
        red += mask.pixels()[image[0] - image[2] > 120].tolist()
        blue += mask.pixels()[image[0] - image[2] < -120].tolist()
    assert len(red) - red.count(1) + blue.count(1) < 0.03 * len(red)
    assert blue.count(255) < 0.01 * len(blue)


def test_albumentations_pads_masks_with_void(blocks):
    for image, mask in augmented(blocks, "segmentation", "augment=none", TRANSFORMS % "Affine,scale:0.5,p:1"):
        assert (mask.pixels()[image.max(0) == 0] == 255).all() and (image.max(0) == 0).sum() > 1000


def test_no_augmentation_gives_the_pack_itself(blocks):
    _, data = cv_pipeline.assemble(blocks, "augment=none", task="segmentation", model={"pretrained": False})
    batch, pack = data.first_batch(), data.data.packs["train"]
    assert np.abs(batch.images.permute(0, 2, 3, 1).numpy() - pack.images()[batch.draw.rows]).max() < 0.01
    assert np.array_equal(batch.targets.classes, pack.masks()[batch.draw.rows])
    assert (pack.images()[pack.masks() == 255] == PAD_GREY).all()


def test_a_worker_process_would_read_the_same_batch(tiny, task):
    _, data = cv_pipeline.assemble(tiny[task], "augment=camera", model={"pretrained": False})
    reader = data.reader("train")
    first, second, *_ = data.sampler
    assert torch.equal(pickle.loads(pickle.dumps(reader))[second].images, reader[second].images)
    assert not torch.equal(reader[first._replace(seed=(9,))].images, reader[first].images)


def test_each_epoch_has_every_row_in_full_batches_and_its_own_order():
    draws = BatchSampler(21, 4, seed=0)
    first = [draw.rows.tolist() for draw in draws]
    draws.set_epoch(1)
    assert {len(rows) for rows in first} == {4} and set(np.ravel(first)) == set(range(21))
    assert [draw.rows.tolist() for draw in draws] != first
    assert np.concatenate([draw.rows for draw in BatchSampler(21, 4)]).tolist() == list(range(21))


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ("Blurr", "does not exist"),
        ("Blur,blur_limt:3", "blur_limt"),
        ("Blur,p:7", "Blur"),
        ("Normalize", "uint8"),
        ("RandomCrop,height:99,width:99", "failed"),
    ],
)
def test_bad_transforms_are_refused(quick, transform, cause):
    outcome = quick("detection", TRANSFORMS % transform, status=2)
    assert cause in outcome.err and not outcome.folder.exists()
