"""Crops and tiles through every verb."""

import re

import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from benchmarks.large_scenes import draw_large_scene, write_large_scenes
from tests.helpers import logged

pytestmark = pytest.mark.slow

OPTIONS = ("data.crop=64", "model.pretrained=false", "model.width=32", "data.batch_size=16", "logger=csv")


@pytest.fixture(scope="module", params=["detection", "segmentation"])
def tiled(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_large_scenes(root, request.param, (8, 3, 5), 320, 20)
    return request.param, root, cv_pipeline.train(root, *OPTIONS, "trainer.max_steps=240", "optimizer.lr=0.007")


def test_small_objects_are_learnt_from_crops_and_scored_on_whole_images(tiled):
    task, _, run = tiled
    scores = run.metrics["test"]
    assert scores["images"] == 5
    if task == "detection":
        assert scores["map_50"] > 0.85
    else:
        assert min(scores["object_recall"], scores["object_precision"]) > 0.85 and scores["empty_images"] == 1
        assert cv_pipeline.load(run.weights).card.decoding.thresholds[1] == scores["per_class"]["object"]["threshold"]


def test_every_verb_and_the_export_give_the_runs_scores(run, tiled):
    task, root, model = tiled
    exported = run("export", f"weights={model.weights}", f"source={root}/images/val").folder / "model.onnx"
    every_box = ["threshold=0.001"] * (task == "detection")
    predicted = run("predict", f"weights={exported}", f"source={root}/images/test", "save.pictures=true", *every_box)
    name = "map" if task == "detection" else "foreground_iou"
    for option in (f"weights={model.weights}", f"predictions={predicted.folder / 'predictions.jsonl'}"):
        scores = run("evaluate", f"data.root={root}", option).json("metrics.json")["test"]
        assert scores[name] == pytest.approx(model.metrics["test"][name], abs=2e-3)


def test_a_larger_image_is_predicted_at_the_training_scale(tiled):
    task, _, run = tiled
    picture, objects, mask = draw_large_scene(np.random.default_rng(5), (1100, 500), 60)
    [found, tiny] = cv_pipeline.load(run.weights).predict([picture, Image.new("RGB", (9, 7), "grey")])
    if task == "detection":
        gaps = np.abs(np.array([box for _, box in objects])[:, None] - [one.box for one in found.boxes]).max(2)
        assert (gaps.min(1) < 3).mean() > 0.8
    else:
        assert found.mask[mask > 0].mean() > 0.7 and found.mask[mask == 0].mean() < 0.01 and tiny.mask.shape == (7, 9)


def test_the_report_shows_what_was_missed(run, tiled):
    _, root, model = tiled
    outcome = run("evaluate", f"data.root={root}", f"weights={model.weights}", "threshold=1")
    missed = (outcome.folder / "report.html").read_text().split('id="kind-missed"')[1].split("<h")[0]
    assert len(set(re.findall(r'class="file">(\S+)<', missed))) == 4


def test_two_ranks_train_on_crops_under_a_budget(run, tiled):
    options = ["trainer=ddp_cpu", "trainer.max_steps=3", "budget=600"]
    outcome = run("train", f"data.root={tiled[1]}", *OPTIONS, *options)
    assert len(logged(outcome.folder, "val/loss")) == 1 and outcome.json("metrics.json")["test"]["images"] == 5


def test_fine_tuning_keeps_the_crop_and_the_scale(tiled):
    _, root, model = tiled
    module, _ = cv_pipeline.assemble(root, weights=model.weights)
    assert module.card.resize == cv_pipeline.load(model.weights).card.resize
