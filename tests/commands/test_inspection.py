"""Verdicts and task=anomaly through every verb."""

import base64
import csv
import io
import json
import shutil
import urllib.request
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import cv_pipeline
from cv_pipeline.build.quantising import with_same_rejects
from cv_pipeline.data.sources.weaves import draw_weave
from cv_pipeline.inference.loading import read_card
from cv_pipeline.scoring.anomaly import AnomalyScorer
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.scoring.verdicts import Verdicts
from cv_pipeline.targets import Anomaly, Decoding
from cv_pipeline.targets.anomaly import CLASSES
from tests.helpers import logged, save, serving, wandb_records, write

ANOMALY = ("task=anomaly", "model.pretrained=false", "report.inside=false")


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def weave(root, folder, count, flaw=None, side=64):
    rng = np.random.default_rng(list(folder.encode()))
    for number in range(count):
        save(root / folder / f"{flaw or 'whole'}_{number:03}.png", draw_weave(rng, flaw, side)[0])


@pytest.mark.parametrize(
    "task", ["detection", *(pytest.param(one, marks=pytest.mark.slow) for one in ("anomaly", "segmentation"))]
)
def test_predict_gives_the_verdicts_that_the_run_counted(trained, run, task):
    model = trained(task)
    counted, rows = model.metrics["test"]["verdict"], rows_of(model.folder / "verdicts.csv")
    rows = {row["image"].rpartition("/")[2]: row for row in rows if row["split"] == "test"}
    source = model.root / ("images/test" if task == "segmentation" else "test")
    outcome = run("predict", f"weights={model.weights}", f"source={source}", "save.csv=true")
    lines = {line["image"].rpartition("/")[2]: line for line in outcome.lines()}
    assert {name: line["verdict"] for name, line in lines.items()} == {
        name: row["verdict"] for name, row in rows.items()
    }
    assert all(line["score"] == pytest.approx(float(rows[name]["score"]), abs=1e-4) for name, line in lines.items())
    passed = [line["verdict"] == "pass" for name, line in lines.items() if rows[name]["defects"]]
    assert (counted["escapes"]["count"], counted["escapes"]["of"]) == (sum(passed), len(passed))
    assert counted["auroc"] > 0.9 and "Pass or fail" in (model.folder / "report.html").read_text()
    assert {row["verdict"] for row in rows_of(outcome.folder / "predictions.csv")} == {"pass", "fail"}
    files = f"predictions={outcome.folder / 'predictions.jsonl'}", f"against={model.weights}"
    of_file = run("evaluate", f"data.root={model.root}", *files).json("metrics.json")["test"]
    for rate, name in (("escapes", "escape_rate"), ("false_rejects", "false_reject_rate")):
        assert of_file["verdict"][rate] == counted[rate] and of_file["difference"][name]["value"] == 0


def test_a_classifier_with_a_good_class_follows_the_wish_for_recall(run, small, refused):
    options = *small["classification"], "model=linear", "trainer.max_epochs=2"
    assert "verdict" not in run("train", *options).json("metrics.json")["val"]
    assert "data.good=" in refused("train", *options, "scoring.verdict=true")
    outcome = run("train", *options, "data.good=nothing", "scoring.min_recall=1")
    val = outcome.json("metrics.json")["val"]["verdict"]
    assert (val["escapes"]["count"], val["escapes"]["of"], val["false_rejects"]["of"]) == (0, 15, 3)
    model = cv_pipeline.load(outcome.folder / "model.safetensors")
    [found] = model.predict(image := Image.new("RGB", (64, 64)), threshold=1)
    assert found.score == pytest.approx(1 - found.scores["nothing"], abs=1e-5) and found.verdict == "pass"
    assert model.predict(image, threshold=0)[0].verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("wish", ["seed=0", "scoring.min_recall=0.9", "scoring.false_rejects=0.2"])
def test_of_two_classes_the_label_and_the_verdict_agree_though_the_good_one_is_rarer(run, small, tiny, wish):
    merged = "data.rename={disc:bad,ring:bad,square:bad,star:bad,triangle:bad,nothing:ok}"
    outcome = run("train", *small["classification"], merged, "trainer.max_epochs=2", wish)
    found = cv_pipeline.load(outcome.folder / "model.safetensors").predict(tiny["classification"])
    assert {(one.label, one.verdict) for one in found} <= {("ok", "pass"), ("bad", "fail")}
    assert "recall" not in wish or outcome.json("metrics.json")["val"]["verdict"]["escapes"]["rate"] <= 0.1


def test_another_tools_plain_verdicts_are_counted_and_none_may_be_missing(run, refused, tmp_path):
    weave(tmp_path / "data", "test/good", 3)
    weave(tmp_path / "data", "test/bad", 2, "cut")
    lines = [
        {"image": f"test/{file.parent.name}/{file.name}", "verdict": verdict, "score": 0.5}
        for file, verdict in zip(sorted(tmp_path.rglob("*.png")), ["fail", "pass", "fail", "pass", "pass"], strict=True)
    ]
    options = f"data.root={tmp_path / 'data'}", f"predictions={tmp_path / 'a.jsonl'}", "task=classification"
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines)))
    scores = run("evaluate", *options).json("metrics.json")["test"]
    assert (scores["verdict"]["escapes"]["rate"], scores["verdict"]["false_rejects"]["count"]) == (0.5, 1)
    assert scores["accuracy"] == 0.6
    lines[1] = {"image": lines[1]["image"], "label": "good"}
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines)))
    assert "line 2: it has no verdict" in refused("evaluate", *options)


@pytest.mark.parametrize("positive", [0, 1])
def test_rounding_that_shifts_all_scores_moves_the_label_with_the_verdict(trained, positive):
    def scored(scores):
        return SimpleNamespace(verdicts=Verdicts(scores, scores >= 0.5, [], [], [], 0.5, ""))

    decoding = Decoding(positive=positive, good=0, fail_threshold=0.5).at_threshold(0.5)
    card = replace(read_card(trained("classification").weights), classes=["ok", "bad"], decoding=decoding)
    scores = np.array([0.1, 0.4, 0.6, 0.7])
    moved = with_same_rejects(card, scored(scores), scored(scores + 0.2)).decoding
    assert (moved.fail_threshold, *moved.thresholds) == pytest.approx([0.7, 0.3, 0.7])


@pytest.mark.slow
def test_anomalies_are_found_where_they_are_and_a_file_scores_as_its_model(trained, run):
    model = trained("anomaly")
    scores, data = model.metrics["test"], f"data.root={model.root}"
    assert scores["auroc"] > 0.95 and scores["pixel_auroc"] > 0.95
    assert scores["intervals"]["auroc"] == pytest.approx(scores["verdict"]["auroc_interval"])
    assert set(scores["verdict"]["escapes_per_defect"]) == {"cut", "hole", "stain"}
    written = run("evaluate", data, f"weights={model.weights}", "save.pictures=true")
    assert written.json("metrics.json")["test"] == scores
    for line in written.lines():
        assert np.asarray(Image.open(written.folder / line["mask"])).any() <= (line["verdict"] == "fail")
    again = run("evaluate", data, f"predictions={written.folder / 'predictions.jsonl'}").json("metrics.json")["test"]
    for name in ("auroc", "pixel_auroc", "recall"):
        assert again[name] == pytest.approx(scores[name], abs=1e-3)
    assert again["verdict"]["escapes"] == scores["verdict"]["escapes"]
    retuned = run("evaluate", data, f"weights={model.weights}", "scoring.false_rejects=0.3", "split=val")
    assert 0.25 < retuned.json("metrics.json")["val"]["verdict"]["false_rejects"]["rate"] <= 0.3
    assert cv_pipeline.load(retuned.folder / "model.safetensors").card.decoding.fail_rule == "30% false rejects"


@pytest.mark.slow
def test_good_images_alone_give_a_threshold_and_say_what_was_not_measured(run, tmp_path):
    weave(tmp_path, "photos", 200)
    outcome = run("train", f"data.root={tmp_path}", *ANOMALY, "data.val_share=0.3")
    val = outcome.json("metrics.json")["val"]
    assert "Escapes were not measured" in outcome.out and "for 5% false rejects" in outcome.out
    assert val["auroc"] is None and 0 < val["verdict"]["false_rejects"]["rate"] <= 0.05
    assert "NaN" not in (outcome.folder / "metrics.json").read_text()
    flawed = draw_weave(np.random.default_rng(0), "hole")[0]
    assert cv_pipeline.load(outcome.folder / "model.safetensors").predict(flawed)[0].verdict == "fail"


@pytest.mark.slow
def test_bad_images_among_the_good_do_not_blind_it_and_are_listed_and_corrected(run, tmp_path):
    for folder, count in (("train/good", 196), ("val/good", 40), ("test/good", 40)):
        weave(tmp_path, folder, count)
    weave(tmp_path, "train/good", 4, "hole")
    weave(tmp_path, "test/hole", 30, "hole")
    outcome = run("train", f"data.root={tmp_path}", *ANOMALY)
    assert outcome.json("metrics.json")["test"]["verdict"]["escapes"]["rate"] < 0.1
    listed = [row["image"] for row in rows_of(outcome.folder / "suspects.csv") if row["split"] == "train"][:4]
    assert all("hole_" in name for name in listed) and len(listed) == 4
    corrections = write(
        tmp_path.parent / "corrected.csv", "image,correction\n" + "".join(f"{one},anomaly\n" for one in listed)
    )
    splits = run("train", f"data.root={tmp_path}", *ANOMALY, f"data.corrections={corrections}").json("dataset.json")[
        "splits"
    ]
    assert splits["train"]["labels"] == {"good": 196, "anomaly": 0} and splits["val"]["labels"]["anomaly"] == 4


@pytest.mark.slow
def test_the_test_split_steers_nothing_and_more_images_make_no_larger_model(run, tiny, tmp_path):
    def model_of(root):
        path = run("train", f"data.root={root}", *ANOMALY).folder / "model.safetensors"
        return load_file(path), cv_pipeline.load(path).card.decoding

    weights, decoding = model_of(tiny["anomaly"])
    shutil.copytree(tiny["anomaly"], root := tmp_path / "data")
    weave(root, "test/good", 9, "stain")
    other_weights, other_decoding = model_of(root)
    assert other_decoding == decoding and all(np.array_equal(weights[name], other_weights[name]) for name in weights)
    weave(root, "train/good", 360)
    assert {name: one.shape for name, one in model_of(root)[0].items()} == {
        name: one.shape for name, one in weights.items()
    }


@pytest.mark.slow
def test_a_small_defect_survives_in_a_large_image(run, tmp_path):
    for folder, count, flaw in (
        ("train/good", 6, None),
        ("val/good", 3, None),
        ("test/good", 3, None),
        ("test/hole", 3, "hole"),
    ):
        weave(tmp_path, folder, count, flaw, side=1400)
    outcome = run("train", f"data.root={tmp_path}", *ANOMALY)
    assert "tiles" in outcome.out and outcome.json("metrics.json")["test"]["auroc"] == 1
    image, mask = draw_weave(np.random.default_rng(1), "hole", 1400)
    [found] = cv_pipeline.load(outcome.folder / "model.safetensors").predict(image)
    hottest = np.argwhere(found.heat_map == found.heat_map.max()).mean(0)
    assert np.abs(hottest - np.argwhere(np.asarray(mask)).mean(0)).max() < 24


@pytest.mark.slow
def test_two_ranks_remember_what_one_does_and_wandb_gets_the_rates(run, small):
    alone = run("train", *small["anomaly"], "metrics.theirs=torchmetrics.AUROC", "logger=wandb")
    shared = run("train", *small["anomaly"], "trainer=ddp_cpu")
    ours, theirs = ([float(row["score"]) for row in rows_of(one.folder / "verdicts.csv")] for one in (alone, shared))
    assert ours == pytest.approx(theirs, abs=0.02) and "failed" not in alone.out and "could not" not in alone.out
    [row] = logged(alone.folder, "val/theirs")
    assert float(row["val/theirs"]) == pytest.approx(alone.json("metrics.json")["val"]["auroc"], abs=1e-3)
    items = (item for record in wandb_records(alone.folder) for item in record.history.item)
    assert {"test/escape_rate", "test/pixel_auroc"} <= {item.key or "/".join(item.nested_key) for item in items}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detection", "segmentation", "anomaly"])
def test_the_export_and_the_server_give_the_same_verdicts(trained, run, task):
    model = trained(task)
    files = sorted(model.root.glob("**/test/**/test_000?.*g"))
    files = [one for one in files if "masks" not in one.parts]
    expected, exported = cv_pipeline.load(model.weights).predict(files), run("export", f"weights={model.weights}")
    with serving(exported.folder / "model.onnx") as (_, address):

        def ask(file, query=""):
            return json.load(urllib.request.urlopen(f"{address.rstrip('/')}/predict{query}", file.read_bytes()))

        for file, ours in zip(files, expected, strict=True):
            line = ask(file)
            assert line["verdict"] == ours.verdict and line["score"] == pytest.approx(ours.score, abs=2e-3)
            if task == "anomaly":
                heat = np.asarray(Image.open(io.BytesIO(base64.b64decode(line["heat_map_png"]))), int)
                assert np.abs(heat - ours.heat_map).max() <= 1
        assert {ask(file, "?threshold=0")["verdict"] for file in files} == {"fail"}


def test_what_does_not_apply_is_refused(small, refused):
    assert "trains no layers" in refused("train", *small["anomaly"], "optimizer.lr=0.1")
    assert "not both" in refused("train", *small["anomaly"], "scoring.false_rejects=0.1", "scoring.min_recall=0.9")
    assert "gives verdicts" in refused("train", *small["regression"], "scoring.false_rejects=0.1")


def test_a_glaring_defect_among_the_good_validation_images_does_not_lift_the_threshold():
    def threshold(scores):
        scorer = AnomalyScorer(CLASSES, ScoringOptions())
        for image, score in enumerate(scores):
            scorer.add(image, replace(label := Anomaly.labelled((4, 4), ()), peak=score), label)
        return scorer.tune(Decoding(positive=1, good=0, fail_threshold=0.5)).fail_threshold

    usual = np.linspace(0.3, 0.6, 25).tolist()
    assert threshold([*usual, 0.999]) == threshold(usual) < 0.61 < threshold([*usual, 0.7])


@pytest.mark.slow
def test_good_images_alone_through_the_other_verbs(run, refused, tmp_path):
    weave(root := tmp_path / "data", "photos", 150)
    weave(tmp_path / "rejects", "holes", 6, "hole")
    data = f"data.root={root}"
    assert "no bad image" in refused("train", data, *ANOMALY, "scoring.min_recall=0.9")
    assert "bad validation images" in refused("sweep", data, *ANOMALY)
    outcome = run("train", data, *ANOMALY, "augment=overhead", "data.val_share=0.4")
    weights, expected = (
        f"weights={outcome.folder / 'model.safetensors'}",
        outcome.json("metrics.json")["val"]["verdict"],
    )
    assert run("evaluate", weights, data, "split=val").json("metrics.json")["val"]["verdict"] == expected
    batch = weights, f"data.root={tmp_path / 'rejects'}", "split=all"
    assert "data.good=none" in refused("evaluate", *batch)
    assert run("evaluate", *batch, "data.good=none").json("metrics.json")["all"]["verdict"]["escapes"]["of"] == 6
    exported = run("export", weights, data, "export.int8=true").folder / "model.onnx"
    rejects = run("evaluate", f"weights={exported}", data, "split=val").json("metrics.json")["val"]["verdict"]
    assert rejects["false_rejects"]["count"] == expected["false_rejects"]["count"]
