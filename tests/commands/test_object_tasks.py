"""Instance masks, keypoints and rotated boxes through every verb."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from cv_pipeline.inference.tiling import join_instances
from cv_pipeline.ops.boxes import corners
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.object_masks import GRID
from tests.helpers import wandb_records

LEAST = {"instance_segmentation": 0.5, "keypoints": 0.3, "rotated_detection": 0.55}
pytestmark = [pytest.mark.parametrize("task", LEAST), pytest.mark.slow]


def key_of(task):
    return next(iter(TASKS[task].fields))


def test_it_learns_and_its_files_score_as_it_does(trained, run, task):
    model, headline = trained(task), TASKS[task].scorer.headline
    scores, data = model.metrics["test"], f"data.root={model.root}"
    assert scores[headline] > LEAST[task] and scores["intervals"][headline][0] < scores[headline]
    written = run("evaluate", data, f"weights={model.weights}", "threshold=0.001", "save.coco=true")
    for name in ("predictions.jsonl", "coco_results.json"):
        again = run("evaluate", data, f"predictions={written.folder / name}")
        assert again.json("metrics.json")["test"][headline] == pytest.approx(scores[headline], abs=2e-3)
    if task == "keypoints":
        assert list(scores["per_point"]) == ["tip", "right_barb", "tail", "left_barb"] and scores["pixel_error"] < 12
    if task == "instance_segmentation":
        with (model.folder / "counts.csv").open(encoding="utf-8-sig") as file:
            errors = [
                abs(int(row["predicted"]) - int(row["labelled"]))
                for row in csv.DictReader(file)
                if row["split"] == "test"
            ]
        assert np.mean(errors) == pytest.approx(scores["count_error"]) and scores["mask_map"] > 0.8 * scores["map"]


def test_predict_the_export_and_python_agree_in_the_originals_pixels(trained, run, task, tmp_path):
    model, key = trained(task), key_of(task)
    for number, path in enumerate(sorted(model.root.glob("test/**/*.jpg"))[:5]):
        Image.open(path).resize((192, 192)).crop((0, 0, 192, 160)).save(tmp_path / f"{number}.png")
    Image.new("RGB", (50, 40), "grey").save(tmp_path / "empty.png")
    outcome = run("predict", f"weights={model.weights}", f"source={tmp_path}", "save.pictures=true", "save.csv=true")
    exported = run("export", f"weights={model.weights}").folder / "model.onnx"
    objects = [one for line in outcome.lines() for one in line["boxes"]]
    assert len(objects) > 2 and len(list(outcome.folder.glob("pictures/*"))) == 6
    with (outcome.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert [json.loads(row[key]) for row in csv.DictReader(file) if row[key]] == [one[key] for one in objects]
    for weights in (model.weights, exported):
        found = [one for prediction in cv_pipeline.load(weights).predict(tmp_path) for one in prediction.boxes]
        for ours, written in zip(found, objects, strict=True):
            if task == "instance_segmentation":
                assert ours.mask.shape == (160, 192) and ours.mask.sum() == ours.area
                assert (ours.mask != coco_mask.decode(written[key])).sum() < 10
                points = np.argwhere(ours.mask)[:, ::-1]
            else:
                points, theirs = (
                    np.array(list(one.values()) if task == "keypoints" else one)
                    for one in (getattr(ours, key), written[key])
                )
                assert points == pytest.approx(theirs, abs=0.1)
            assert (ours.box[:2] < np.median(points, 0)[:2] + 9).all() and (
                np.median(points, 0)[:2] - 9 < ours.box[2:]
            ).all()


def test_it_trains_on_crops_resumes_and_gives_wandb_overlays(quick, run, task):
    outcome = quick(task, "data.crop=48", "logger=wandb")
    keys = {
        item.key or ".".join(item.nested_key)
        for record in wandb_records(outcome.folder)
        for item in record.history.item
    }
    assert {"test/images.all_masks", "test/images.all_boxes"} <= keys and "could not" not in outcome.out
    scores = outcome.json("metrics.json")
    run("train", f"resume={outcome.folder}")
    assert outcome.json("metrics.json") == scores


def test_an_object_that_no_tile_sees_whole_is_joined(task):
    """A bar across three tiles, each of which sees the one point that lies in it."""
    resize, key, tiles = Resize("tiles", 32, 32, 1, 8), key_of(task), []
    for number, start in enumerate(resize.tile_starts((80, 32))[0]):
        box = np.array([[max(4, start) - start, 10, min(76, start + 32) - start, 20]], np.float32)
        parts = {
            "segmentation": np.pad(np.ones((1, GRID - 6, GRID - 6), np.float32), ((0, 0), (3, 3), (3, 3))),
            "keypoints": np.array([[(16, 15, 0.9 * (point == number)) for point in range(3)]]),
            "corners": corners(box),
        }
        tiles.append({"boxes": box, "scores": np.array([0.9]), "labels": np.array([0]), key: parts[key]})
    decoding = Decoding(fields=TASKS[task].fields, points=("a", "b", "c"))
    [bar] = join_instances(iter(tiles), resize.place((80, 32)), resize, decoding).to_record(["bar"])["boxes"]
    if task == "instance_segmentation":
        assert coco_mask.toBbox(bar[key]) == pytest.approx([4, 10, 72, 10], abs=2) and bar["area"] == pytest.approx(
            720, rel=0.06
        )
    elif task == "keypoints":
        assert bar[key] == {"a": [16, 15, 0.9], "b": [40, 15, 0.9], "c": [64, 15, 0.9]}
    else:
        assert sorted(map(tuple, bar[key])) == [(4, 10), (4, 20), (76, 10), (76, 20)]
