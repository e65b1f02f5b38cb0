"""Training on windows of a ragged pack."""

import numpy as np
import pytest

import cv_pipeline
from benchmarks.large_scenes import write_large_scenes
from cv_pipeline.data.dataset.sizing import choose_size
from cv_pipeline.targets import VOID
from tests.helpers import read, save, write

SIZES = [(300, 200), (90, 410), (40, 50), (520, 64)]
PLAIN = ("data.crop=64", "data.size=1000", "model.pretrained=false", "model.width=16", "data.batch_size=32")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Dark pictures of mixed sizes with red squares, and one green one. Both boxes and masks are given."""
    root, rows = tmp_path_factory.mktemp("mixed"), ["image,label,x0,y0,x1,y1"]
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for number, (width, height) in enumerate(SIZES):
            pixels, mask = (
                rng.integers(30, size=(height, width, 3), dtype=np.uint8),
                np.zeros((height, width), np.uint8),
            )
            places = [(x, y) for x in range(2, width - 12, 37) for y in range(3, height - 12, 37)]
            for count, (x, y) in enumerate(places):
                label = int(number == 0 and count == 11)
                pixels[y : y + 12, x : x + 12, label], mask[y : y + 12, x : x + 12] = 255, 1 + label
                rows.append(f"images/{split}/{number}.png,{('common', 'rare')[label]},{x},{y},{x + 12},{y + 12}")
            save(root / f"images/{split}/{number}.png", pixels)
            save(root / f"masks/{split}/{number}.png", mask)
    return write(root / "boxes.csv", "\n".join(rows)).parent


def batches(root, task, *options):
    _, data = cv_pipeline.assemble(root, f"task={task}", *PLAIN, *options)
    return data, [data.on_after_batch_transfer(batch, 0) for batch in data.train_dataloader()]


def test_the_pack_holds_no_padding(root):
    pack = batches(root, "segmentation")[0].data.packs["train"]
    assert (pack.folder / "images").stat().st_size < 1.01 * 3 * sum(width * height for width, height in SIZES)


@pytest.mark.parametrize("augment", ["none", "zoom", "overhead"])
def test_masks_follow_their_windows_and_the_rare_class_is_seen(root, augment):
    _, found = batches(root, "segmentation", f"augment={augment}")
    images, masks = (
        np.concatenate(side) for side in zip(*((one.images, one.targets.classes) for one in found), strict=True)
    )
    assert images.shape[1:] == (3, 64, 64)
    for label in (1, 2):
        bright = (images[:, label - 1] > 125) & (masks != VOID)
        assert (bright & (masks == label)).sum() / (bright | (masks == label)).sum() > (
            0.999 if augment == "none" else 0.85
        )
    assert augment != "none" or (images.transpose(1, 0, 2, 3)[:, masks == VOID].round() == 128).all()
    # Drawn evenly, under 4% of the windows would hold it.
    assert (masks == 2).any((1, 2)).mean() > 0.1


def test_cut_boxes_are_clipped_and_ignored_below_three_tenths(root):
    _, found = batches(root, "detection", "augment=none")
    shares = {False: [], True: []}
    for batch in found:
        for image, boxes in zip(batch.images.numpy(), batch.targets.unstack(), strict=True):
            covered = np.zeros((64, 64), bool)
            for (x0, y0, x1, y1), ignored in zip(boxes.xyxy.round().astype(int), boxes.ignored, strict=True):
                covered[y0:y1, x0:x1] = True
                shares[ignored].append((x1 - x0) * (y1 - y0) / 144)
            assert np.array_equal(covered, image.max(0) > 200)
    assert max(shares[True]) < 0.3 <= min(shares[False]) < 0.5


def test_auto_turns_to_tiles_only_where_labels_would_not_survive(tmp_path, tiny):
    write_large_scenes(tmp_path, "detection", (2, 1, 1), 900, 20)
    dataset = read(tmp_path)
    chosen = choose_size(dataset, None, "auto")
    assert (chosen.resize.mode, chosen.resize.scale) == ("tiles", 1) and "crops and tiles" in str(chosen)
    assert choose_size(dataset, None, None).resize.width == 640
    assert choose_size(dataset, 256, "auto").resize.width == 256
    assert choose_size(dataset, 450, 64).resize.place((9000, 300)).resized == (4500, 150)
    assert not choose_size(read(tiny["detection"]), None, "auto").resize.tiled


def test_a_crop_that_cannot_be_meant_is_refused(refused, small):
    assert "data.size" in refused("train", *small["classification"], "data.crop=32")
    assert "data.crops=true" in refused("train", *small["detection"], "data.crop=true")
