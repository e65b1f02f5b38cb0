"""Regression, several labels, two classes and crops, through every verb."""

import csv
import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from tests.helpers import exif, logged, read, save, write

NEW_TASKS = pytest.mark.parametrize("task", ["multilabel", "regression"])


@pytest.mark.slow
def test_the_built_in_data_is_learnt(trained):
    assert trained("multilabel").metrics["test"]["f1"] > 0.7
    for target in trained("regression").metrics["test"]["per_class"].values():
        assert target["r2"] > 0.7 and target["mae"] < target["baseline_mae"] / 2


@pytest.mark.slow
@NEW_TASKS
def test_predict_evaluate_and_export_give_the_runs_own_scores(run, trained, task):
    model, headline = trained(task), TASKS[task].scorer.headline
    exported = run("export", f"weights={model.weights}").folder / "model.onnx"
    predicted = run("predict", f"weights={exported}", f"source={model.root}/images/test_*", "save.csv=true")
    for option in (f"weights={model.weights}", f"predictions={predicted.folder / 'predictions.jsonl'}"):
        scores = run("evaluate", f"data.root={model.root}", option).json("metrics.json")["test"]
        assert scores[headline] == pytest.approx(model.metrics["test"][headline], abs=1e-4)

    first = predicted.lines()[0]
    [from_python] = cv_pipeline.load(model.weights).predict(model.root / "images" / first["image"])
    assert (from_python.labels, from_python.values) == (
        first.get("labels"),
        pytest.approx(first.get("values"), abs=1e-3),
    )
    page = (model.folder / "report.html").read_text()
    assert ("Predicted against true" in page, "Where it looked" in page) == (task == "regression", task != "regression")
    assert run("inspect", f"data.root={model.root}").json("dataset.json")["task"] == task


@pytest.mark.slow
def test_regression_keeps_the_lowest_error_and_sees_the_whole_unchanged_image(trained, tmp_path):
    run = trained("regression")
    assert run.metrics["val"]["mae"] == pytest.approx(
        min(float(row["val/mae"]) for row in logged(run.folder, "val/mae")), rel=1e-3
    )

    pixels = np.random.default_rng(0).integers(256, size=(20, 32, 64, 3), dtype=np.uint8)
    for number, one in enumerate(pixels):
        Image.fromarray(one).save(tmp_path / f"{number}.png")
    write(tmp_path / "labels.csv", "image,angle\n" + "\n".join(f"{number}.png,{number}.5" for number in range(20)))
    batch = cv_pipeline.assemble(tmp_path, "model=linear")[1].first_batch()
    seen = batch.images.permute(0, 2, 3, 1).round().numpy()
    assert np.array_equal(seen[:, :32], pixels[batch.targets.values[:, 0].long()])


@pytest.mark.slow
def test_a_threshold_moves_the_labels(run, trained):
    model = trained("multilabel")
    lines = run("predict", f"weights={model.weights}", f"source={model.root}/images/test_00*", "threshold=0.9").lines()
    assert all(line["labels"] == [name for name, score in line["scores"].items() if score >= 0.9] for line in lines)
    assert len({scores["threshold"] for scores in model.metrics["val"]["per_class"].values()}) > 1


def test_two_classes_share_one_threshold_in_every_verb(run, quick, tiny):
    model = quick(
        "classification", "data.drop=[disc,ring,square,star]", "scoring.positive=nothing", "scoring.min_recall=1"
    )
    weights, root = f"weights={model.folder / 'model.safetensors'}", tiny["classification"]
    classes = model.json("metrics.json")["val"]["per_class"]
    threshold = classes["nothing"]["threshold"]
    assert classes["nothing"]["recall"] == 1 and threshold + classes["triangle"]["threshold"] == pytest.approx(1)
    for option, cut in (("auto", threshold), (0, 0), (1, 1)):
        for line in run("predict", weights, f"source={root / 'val'}", f"threshold={option}").lines():
            score = line["scores"]["nothing"]
            assert (line["label"] == "nothing") == (score >= cut) or abs(score - cut) < 1e-6
    assert (
        run("evaluate", f"data.root={root}", weights, "split=val").json("metrics.json")["val"]["per_class"] == classes
    )


@pytest.fixture(scope="module")
def crop_classifier(trained):
    return cv_pipeline.train(
        trained("detection").root, "data.crops=true", "model.pretrained=false", "trainer.max_epochs=3"
    )


@pytest.mark.slow
def test_crops_are_learnt_and_scored_again(run, trained, crop_classifier):
    assert crop_classifier.metrics["test"]["accuracy"] > 0.85
    again = run("evaluate", f"data.root={trained('detection').root}", f"weights={crop_classifier.weights}")
    assert again.json("metrics.json")["test"]["confusion"] == crop_classifier.metrics["test"]["confusion"]


def test_an_images_crops_stay_in_one_split(run, tiny, tmp_path):
    shutil.copytree(tiny["detection"] / "train", tmp_path / "images")
    shutil.copy(tiny["detection"] / "annotations/instances_train.json", tmp_path / "labels.json")
    with (run("inspect", f"data.root={tmp_path}", "data.crops=true").folder / "splits.csv").open() as file:
        rows = list(csv.DictReader(file))
    splits = defaultdict(set)
    for row in rows:
        splits[row["image"].partition("#")[0]].add(row["split"])
    assert len(rows) == len(json.loads((tmp_path / "labels.json").read_text())["annotations"])
    assert splits == {one.name: {one.split} for one in read(tmp_path).samples if len(one.target)}


@pytest.mark.slow
def test_a_detectors_boxes_pass_through_a_classifier(run, refused, trained, crop_classifier):
    detector, source = f"weights={trained('detection').weights}", trained("detection").root / "test/test_00[01]*"
    plain, named = (
        [box for line in run("predict", detector, f"source={source}", *more).lines() for box in line["boxes"]]
        for more in (
            [],
            [f"classifier={crop_classifier.weights}", "save.pictures=true", "save.coco=true", "save.csv=true"],
        )
    )
    assert [(box["box"], box["found_as"], box["score"]) for box in named] == [tuple(box.values()) for box in plain]
    assert np.mean([box["label"] == box["found_as"] for box in named]) > 0.7
    found = cv_pipeline.load(trained("detection").weights).predict(
        source, classifier=cv_pipeline.load(crop_classifier.weights)
    )
    assert [box._asdict() for one in found for box in one.boxes] == named
    assert "needs a detector" in refused(
        "predict", detector, f"source={source}", f"classifier={trained('detection').weights}"
    )


@pytest.mark.slow
@NEW_TASKS
def test_two_ranks_score_the_whole_split(quick, task):
    outcome, headline = quick(task, "trainer=ddp_cpu"), TASKS[task].scorer.headline
    [row] = logged(outcome.folder, f"val/{headline}")
    assert float(row[f"val/{headline}"]) == pytest.approx(outcome.json("metrics.json")["val"][headline], rel=1e-4)


def test_a_sweep_seeks_the_lowest_error(run, small):
    folder = run("sweep", *small["regression"], "sweep.trials=2", "trainer.max_steps=30", "logger=none").folder
    with (folder / "trials.csv").open() as file:
        first, second = (float(row["val score"]) for row in csv.DictReader(file))
    assert first < second


def test_the_epoch_with_the_lowest_loss_can_be_kept_and_patience_follows_it(run, small):
    options = [
        "schedule.keep=loss",
        "schedule.patience=2",
        "trainer.max_epochs=60",
        "trainer.check_val_every_n_epoch=1",
    ]
    outcome = run("train", *small["classification"], "augment=none", *options)
    losses = [float(row["val/loss"]) for row in logged(outcome.folder, "val/loss")]
    assert np.argmin(losses) == len(losses) - 3 < 57
    assert f"Kept epoch {len(losses) - 2} of {len(losses)}" in outcome.out


def test_a_regressor_is_scored_on_its_own_targets_and_split(run, refused, tmp_path):
    rows = [f"{save(tmp_path / f'{n}.png').name},{n}.5,{150 + n if n % 5 else ''},{n % 7}" for n in range(40)]
    root = f"data.root={write(tmp_path / 'labels.csv', chr(10).join(['image,age,height,mass', *rows])).parent}"
    options = root, "model=linear", "trainer.max_steps=2"
    one, other = run("train", *options, "data.columns.label=[age,height]"), run("train", *options)
    assert (one.folder / "splits.csv").read_text() == (other.folder / "splits.csv").read_text()
    weights = f"weights={one.folder / 'model.safetensors'}"
    assert run("evaluate", root, weights).json("metrics.json")["test"] == one.json("metrics.json")["test"]
    assert "one of the two predicts height" in refused(
        "evaluate", root, weights, f"against={other.folder / 'model.safetensors'}"
    )


@pytest.mark.slow
def test_a_turned_photos_boxes_are_classified_upright(trained, crop_classifier, tmp_path):
    upright = Image.open(trained("detection").root / "test/test_0001.jpg")
    save(tmp_path / "turned.png", upright.transpose(Image.Transpose.ROTATE_90), exif=exif(6))
    detector, classifier = cv_pipeline.load(trained("detection").weights), cv_pipeline.load(crop_classifier.weights)
    [first], [second] = (detector.predict(one, 0.01, classifier) for one in (upright, tmp_path / "turned.png"))
    assert first.boxes and first.boxes == second.boxes
