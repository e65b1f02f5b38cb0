"""`tests/fixtures/release-0.1` holds what that release wrote. Those files must never be written again.

Its runs were stopped in their third epoch, and its sweep in its second trial. Each `*-uninterrupted.csv` is the
log of the same run, left to finish.
"""

import csv
import json
import shutil

import pytest
import yaml

from cv_pipeline.files import OUTPUT_MARKER
from tests.helpers import REPOSITORY, logged, same_weights

RELEASED = REPOSITORY / "tests/fixtures/release-0.1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of a run's folder, in a working directory that has the classifier's own network."""
    shutil.copy(RELEASED / "released_network.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(RELEASED / "runs" / name, tmp_path / name)


def assert_learns_as_released(folder, task):
    with (RELEASED / f"runs/{task}-uninterrupted.csv").open() as file:
        rows = list(csv.DictReader(file))
    for column in ("train/loss", "val/loss"):
        expected = [float(row[column]) for row in rows if row[column]]
        assert [float(row[column]) for row in logged(folder, column)] == pytest.approx(expected, rel=2e-3)


def test_an_interrupted_run_resumes_as_if_it_had_never_stopped(run, stored, task):
    folder = stored(task)
    assert "Resuming after epoch 2" in run("train", f"resume={folder}", f"data.root={RELEASED / 'data' / task}").out
    assert_learns_as_released(folder, task)
    assert set(json.loads((folder / "metrics.json").read_text())) == {"val", "test"}


def test_a_run_that_was_killed_before_it_had_a_config_resumes(run, stored):
    """It has learnt nothing yet, so its command runs with today's defaults."""
    folder = stored("detection")
    for path in folder.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    root, asked = f"data.root={RELEASED / 'data/detection'}", json.loads((folder / OUTPUT_MARKER).read_text())
    run("train", f"resume={folder}", root)
    options = [one for one in asked["overrides"] if not one.startswith(("data.root=", "run_dir="))]
    assert same_weights(folder, run("train", root, *options).folder)


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_a_runs_config_repeats_it(run, task):
    outcome = run("train", "--config-path", RELEASED / "runs" / task, f"data.root={RELEASED / 'data' / task}")
    assert_learns_as_released(outcome.folder, task)


def test_an_evaluations_config_repeats_it(run):
    places = f"data.root={RELEASED / 'data/detection'}", f"weights={RELEASED / 'runs/detection/model.safetensors'}"
    ours = run("evaluate", "--config-path", RELEASED / "evaluation", *places).json("metrics.json")["val"]
    theirs = json.loads((RELEASED / "evaluation/metrics.json").read_text())["val"]
    assert ours["confusion"] == theirs["confusion"] and ours["map"] == pytest.approx(theirs["map"], abs=1e-6)


def test_an_interrupted_sweep_repeats_the_trial_it_lost_and_finishes(run, stored):
    folder = stored("sweep")
    run("sweep", f"resume={folder}", f"data.root={RELEASED / 'data/classification'}")
    with (folder / "trials.csv").open() as file:
        assert sorted(row["trial"] for row in csv.DictReader(file)) == ["0", "2", "3"]
    lost, repeated = (yaml.safe_load((folder / trial / "config.yaml").read_text()) for trial in "12")
    # A trial has one device either way.
    del lost["trainer"]["devices"]
    for section in ("optimizer", "schedule", "model", "augment", "loss", "trainer"):
        assert lost[section].items() <= repeated[section].items()


def test_an_export_predicts_the_same(run):
    ours = run("predict", f"weights={RELEASED / 'export/model.onnx'}", f"source={RELEASED.parent / 'images'}").lines()
    theirs = map(json.loads, (RELEASED / "export/predictions.jsonl").read_text().splitlines())
    for line, stored_line in zip(ours, theirs, strict=True):
        assert [box["label"] for box in line["boxes"]] == [box["label"] for box in stored_line["boxes"]]
        for box, stored_box in zip(line["boxes"], stored_line["boxes"], strict=True):
            assert box["box"] == pytest.approx(stored_box["box"], abs=0.03)
