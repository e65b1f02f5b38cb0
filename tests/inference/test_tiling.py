"""Joining tiles, with stand-ins for a network that see only their own tile and are right about it."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.mask_decoding import grid


def predictor(task, classes, resize, network, **decoding):
    class Backend:
        batch_pixels, lanes = 5 * resize.width**2, 1

        def __call__(self, images, decoding):
            outputs = [network(image) for image in images]
            return {name: np.stack([one[name] for one in outputs]) for name in outputs[0]}

        in_lane = __call__

    unused = dict.fromkeys(("category_ids", "architecture", "starting_weights")) | {"data": {}}
    card = ModelCard(task=task, classes=classes, resize=resize, decoding=Decoding(**decoding), **unused)
    return lambda images: [result.prediction for result in Predictor(card, Backend()).stream(images)]


def box_finder(rng, jitter):
    def network(image):
        boxes, scores = np.zeros((40, 4), np.float32), np.zeros(40, np.float32)
        for number, (rows, columns) in enumerate(ndimage.find_objects(ndimage.label(image[..., 0] == 255)[0])):
            boxes[number] = np.add(
                [columns.start, rows.start, columns.stop, rows.stop], rng.uniform(-jitter, jitter, 4)
            )
            scores[number] = rng.uniform(0.6, 1)
        return {"boxes": boxes.clip(0, len(image)), "scores": scores, "labels": np.zeros(40, np.int64)}

    return network


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("largest", "jitter"), [(12, 0.45), (150, 0)], ids=["small", "larger-than-a-tile"])
def test_each_object_gets_one_whole_box_wherever_the_edges_fall(seed, largest, jitter):
    rng = np.random.default_rng(seed)
    size = rng.integers(40, 420, 2)
    pixels, truth = np.zeros((size[1], size[0], 3), np.uint8), []
    for _ in range(300):
        x0, y0 = rng.integers(size - 8)
        x1, y1 = np.minimum(size, np.add([x0, y0], rng.integers(8, largest, 2)))
        if not pixels[max(0, y0 - 2) : y1 + 2, max(0, x0 - 2) : x1 + 2].any():
            pixels[y0:y1, x0:x1] = 255
            truth.append([x0, y0, x1, y1])
    [found] = predictor("detection", ["a"], Resize("tiles", 64, 64, 1, 16), box_finder(rng, jitter))([pixels])
    assert len(found) == len(truth)
    assert np.abs(found.xyxy[:, None] - truth).max(2).min(0).max() <= jitter + 0.01


def test_an_image_without_objects_has_no_boxes():
    empty = predictor("detection", ["a"], Resize("tiles", 64, 64, 1, 16), box_finder(None, 0))
    assert [len(one) for one in empty([np.zeros((200, 90, 3), np.uint8)])] == [0]


@pytest.mark.parametrize("positive", [None, 1])
@pytest.mark.parametrize(("size", "scale"), [((300, 217), 1), ((500, 431), 0.37), ((50, 333), 0.8), ((20, 20), 1)])
def test_tiled_masks_equal_those_of_the_whole_image(size, scale, positive):
    count = 2 if positive else 3
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)).resize(size)
    resize = Resize("tiles", 64, 64, scale, 16)

    def network(image):
        logits = image.transpose(2, 0, 1)[:count].astype(np.float32) / 16
        return {"logits": logits, "mask": logits.argmax(0).astype(np.uint8)}

    [found] = predictor("segmentation", "abc"[:count], resize, network, positive=positive)([picture])
    planes = [
        Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)
        for plane in network(resize.image(picture))["logits"]
    ]
    whole = network(resize.image(picture))["logits"]
    assert np.allclose(found.logits, whole[:, *grid(*whole.shape[1:])], atol=1e-4)
    clear = np.diff(np.sort(planes, axis=0), axis=0)[-1] > 1e-4
    assert np.array_equal(found.pixels()[clear], np.argmax(planes, axis=0)[clear]) and clear.mean() > 0.95


def test_tiles_that_disagree_blend_without_a_seam():
    rng = np.random.default_rng(0)

    def network(image):
        return {"logits": np.stack([np.zeros((64, 64)), np.full((64, 64), rng.choice([-1, 1]))]).astype(np.float32)}

    segmenter = predictor("segmentation", "ab", Resize("tiles", 64, 64, 1, 16), network, positive=1)
    [found] = segmenter([np.zeros((250, 250, 3), np.uint8)])
    odds = found.odds.astype(int)
    assert max(np.abs(np.diff(odds, axis=axis)).max() for axis in (0, 1)) < 0.15 * np.ptp(odds)
