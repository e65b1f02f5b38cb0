import numpy as np
import pytest
from pycocotools import mask as coco_mask

from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, exif, kinds, read, save, write

NAMES = ["background", "cat", "dog"]


def coco(annotations):
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 40, "height": 30}],
        "annotations": [{"image_id": 1, **one} for one in annotations],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_same_outlines_give_the_same_mask_and_boxes_in_every_format(tmp_path, seed):
    rng, expected, polygons = np.random.default_rng(seed), np.zeros((30, 40), np.uint8), []
    for label in (1, 2):
        points = [(20 * (label - 1) + x + rng.integers(5), y + rng.integers(8)) for x, y in ((0, 0), (14, 0), (7, 20))]
        polygons.append((label, np.array(points, float), coco_mask.frPyObjects([np.ravel(points).tolist()], 30, 40)[0]))
        expected[coco_mask.decode(polygons[-1][2]) > 0] = label
    runs = [
        np.diff(np.flatnonzero(np.diff((expected == label).ravel("F"), prepend=False)), prepend=0, append=1200)
        for label in (1, 2)
    ]
    files = {
        "polygons/a.json": coco(
            {"category_id": label, "segmentation": [points.ravel().tolist()]} for label, points, _ in polygons
        ),
        "rle/a.json": coco(
            {"category_id": label, "iscrowd": 1, "segmentation": rle | {"counts": rle["counts"].decode()}}
            for label, _, rle in polygons
        ),
        "runs/a.json": coco(
            {"category_id": i, "segmentation": {"size": [30, 40], "counts": one.tolist()}}
            for i, one in enumerate(runs, 1)
        ),
        "labelme/a.json": {
            "shapes": [{"label": NAMES[label], "points": points.tolist()} for label, points, _ in polygons]
        },
        "yolo/a.txt": "\n".join(
            f"{label - 1} {' '.join(map(str, (points / (40, 30)).ravel()))}" for label, points, _ in polygons
        ),
        "masks/classes.txt": "\n".join(NAMES),
    }
    write(tmp_path / "yolo/classes.txt", "cat\ndog")
    save(tmp_path / "masks/a_mask.png", expected)
    for name, content in files.items():
        folder = write(tmp_path / name, content).parent
        save(folder / "a.png")
        dataset = read(folder, "segmentation")
        assert dataset.classes == NAMES and np.array_equal(dataset.samples[0].target.pixels(), expected), name
        assert dataset.label_counts("train").tolist() == np.bincount(expected.ravel()).tolist()
    boxes = {"a.png": [(NAMES[label], [*points.min(0), *points.max(0)]) for label, points, _ in polygons]}
    for name in ("polygons", "labelme", "yolo"):
        assert boxes_of(read(tmp_path / name, "detection")) == boxes
        with pytest.raises(InputError, match="task=detection or task=segmentation"):
            read(tmp_path / name)


def test_small_regions_stay_on_top_and_a_bare_box_is_void(tmp_path):
    save(tmp_path / "a.png")
    small, large = [[5, 5, 9, 5, 9, 9, 5, 9]], [[0, 0, 20, 0, 20, 20, 0, 20]]
    rows = [
        {"category_id": 2, "segmentation": small},
        {"category_id": 1, "segmentation": large},
        {"category_id": 1, "bbox": [30, 0, 5, 5]},
    ]
    write(tmp_path / "a.json", coco(rows))
    pixels = read(tmp_path, "segmentation").samples[0].target.pixels()
    assert [pixels[6, 6], pixels[15, 15], pixels[2, 32], pixels[25, 25]] == [2, 1, 255, 0]


def test_labelme_circles_points_and_turned_images(tmp_path):
    save(tmp_path / "a.jpg", exif=exif(6))
    shapes = [
        {"label": "ball", "shape_type": "circle", "points": [[10, 20], [10, 25]]},
        {"label": "nose", "shape_type": "point", "points": [[1, 1]]},
    ]
    write(tmp_path / "a.json", {"shapes": shapes, "imageWidth": 40, "imageHeight": 30})
    dataset = read(tmp_path, "detection")
    assert (boxes_of(dataset), kinds(dataset)) == ({"a.jpg": [("ball", [5, 5, 15, 15])]}, ["unused_shape"])
    pixels = read(tmp_path, "segmentation").samples[0].target.pixels()
    assert pixels.shape == (40, 30) and np.argwhere(pixels).mean(0) == pytest.approx((9.5, 9.5), abs=0.3)


def test_polygons_train_and_an_edited_one_is_noticed(tmp_path, run):
    def train(right):
        for number in range(12):
            write(
                tmp_path / f"{number}.json",
                {"shapes": [{"label": "x", "points": [[0, 0], [right, 0], [right, 30], [0, 30]]}]},
            )
        outcome = run(
            "train", f"data.root={tmp_path}", "task=segmentation", "model.pretrained=false", "trainer.max_steps=1"
        )
        scores = outcome.json("metrics.json")["test"]
        return scores["per_class"]["x"]["support"] / scores["images"]

    for number in range(12):
        save(tmp_path / f"{number}.png")
    assert (train(10), train(20)) == (300, 600)
