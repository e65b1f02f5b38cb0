import csv
import json
import shlex

import pytest
import yaml

from tests.helpers import same_weights, started, wait_until, write


def ranked(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def space(folder, text):
    write(folder / "sweep/mine.yaml", f"space:\n{text}")
    return "--config-dir", folder, "sweep=mine"


@pytest.mark.slow
def test_a_sweep_ranks_by_validation_prunes_and_names_the_winners_command(tmp_path, small, run):
    options = space(tmp_path, "  optimizer.lr: {low: 1e-6, high: 2e-2, log: true}\n  augment: [none, crop]")
    outcome = run(
        "sweep", *small["segmentation"], *options, "sweep.trials=8", "trainer.max_epochs=4", f"cache_dir={tmp_path}"
    )
    rows = ranked(outcome.folder)
    finished = [row for row in rows if row["state"] == "complete"]
    assert len(rows) == 8 and {row["state"] for row in rows} == {"complete", "pruned"}
    assert finished == sorted(rows[: len(finished)], key=lambda row: -float(row["val score"]))
    for row in finished:
        metrics = json.loads((outcome.folder / row["trial"] / "metrics.json").read_text())
        assert list(metrics) == ["val"] and metrics["val"]["miou"] == pytest.approx(float(row["val score"]), abs=1e-4)
    assert len(list(tmp_path.glob("packs/*/"))) == 3

    again = run(*shlex.split(outcome.out.splitlines()[-1].partition("cv-pipeline ")[2]))
    assert same_weights(again.folder, outcome.folder / rows[0]["trial"]) and "test" in again.json("metrics.json")


@pytest.mark.slow
def test_a_killed_sweep_resumes_with_two_workers_and_repeats_the_trial_it_lost(tmp_path, small, run):
    folder = tmp_path / "a b"
    with started(
        "sweep", *small["classification"], "sweep.trials=4", "trainer.max_epochs=6", f"run_dir={folder}"
    ) as process:
        wait_until((folder / "1/config.yaml").exists, process)
    first = (folder / "0/metrics.json").stat().st_mtime_ns
    run("sweep", f"resume={folder}", "sweep.workers=2")
    assert sorted(row["trial"] for row in ranked(folder)) == ["0", "2", "3", "4"]
    assert len({row["optimizer.lr"] for row in ranked(folder)}) == 4
    lost, repeated = (yaml.safe_load((folder / trial / "config.yaml").read_text()) for trial in "12")
    assert lost["optimizer"] == repeated["optimizer"]
    assert (folder / "0/metrics.json").stat().st_mtime_ns == first


def test_an_idle_option_beside_one_that_matters_is_named(tmp_path, small, run):
    options = space(tmp_path, "  model.nms_iou: [0.5, 0.7]\n  optimizer.lr: [0.01]")
    outcome = run("sweep", *small["classification"], *options, "sweep.trials=1", "trainer.max_steps=1")
    assert outcome.out.count("sweep.space varies") == outcome.out.count("varies model.nms_iou, which has no") == 1
    assert [row["state"] for row in ranked(outcome.folder)] == ["complete"]


def test_a_failed_trial_does_not_end_the_sweep(tmp_path, small, run):
    options = space(tmp_path, "  loss: [boxes, cross_entropy]")
    rows = ranked(run("sweep", *small["classification"], *options, "sweep.trials=5", "trainer.max_steps=1").folder)
    assert {(row["loss"], row["state"]) for row in rows} == {("boxes", "fail"), ("cross_entropy", "complete")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("  optimizer.lrr: [1, 2]", "Did you mean optimizer.lr"),
        ("  optimizer.lr: {low: 0, high: 1, log: true}", "Give a list of choices"),
        ("  optimizer.lr: 3", "Give a list of choices"),
        ("  model.nms_iou: [0.5, 0.7]", "varies model.nms_iou, which has no effect here: it is for boxes"),
        ("  save.labels: [null]", "has no effect on train"),
        ("  data.split_seed: [1, 2]", "would not compare"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(tmp_path, small, refused, text, cause):
    assert cause in refused("sweep", *small["classification"], *space(tmp_path, text))
