import csv
import json

import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cv_pipeline.catalogue import TASKS
from tests.helpers import wandb_records


def history(records):
    return {
        item.key or ".".join(item.nested_key): json.loads(item.value_json)
        for record in records
        for item in record.history.item
    }


def test_wandb_gets_everything_under_the_same_names_as_the_local_logs(quick, task):
    outcome = quick(task, "logger=wandb", "logger.project=mine")
    records = wandb_records(outcome.folder)
    logged, [run] = history(records), [record.run for record in records if record.HasField("run")][:1]
    assert "wandb sync" in outcome.out and "failed" not in outcome.out and "could not" not in outcome.out
    assert (
        run.project == "mine" and {item.key: json.loads(item.value_json) for item in run.config.update}["task"] == task
    )

    with (outcome.folder / "logs/metrics.csv").open() as file:
        names = set(next(csv.reader(file))) - {"step"}
    assert names == set(EventAccumulator(str(outcome.folder / "logs")).Reload().Tags()["scalars"]) and names < set(
        logged
    )
    headline = TASKS[task].scorer.headline
    assert logged[f"test/{headline}"] == outcome.json("metrics.json")["test"][headline]

    [files] = outcome.folder.glob("wandb/offline-run-*/files")
    table = json.loads((files / logged["test/per_class.path"]).read_text())
    assert {"precision", "recall"} < set(table["columns"]) and [row[0] for row in table["data"]] == outcome.json(
        "dataset.json"
    )["classes"]
    cells = json.loads((files / logged["test/confusion_table.path"]).read_text())["data"]
    assert sum(count for *_, count in cells) == sum(
        map(sum, outcome.json("metrics.json")["test"]["confusion"]["matrix"])
    )
    overlays = {"classification": "captions", "detection": "all_boxes", "segmentation": "all_masks"}
    assert len(logged[f"test/images.{overlays[task]}"]) == logged["test/images.count"] > 0
    [model] = [record.artifact for record in records if record.artifact.type == "model"]
    assert [entry.path for entry in model.manifest.contents] == ["model.safetensors"]


@pytest.mark.parametrize("method", ["__init__", "log_metrics", "finalize"])
def test_a_failing_logger_does_not_cost_the_model(quick, monkeypatch, method):
    def fail(*arguments, **options):
        raise OSError("gone")

    monkeypatch.setattr(TensorBoardLogger, method, fail)
    outcome = quick("classification")
    assert outcome.out.count("The tensorboard logger failed") == 1
    assert (outcome.folder / "model.safetensors").exists() and "test/accuracy" in (
        outcome.folder / "logs/metrics.csv"
    ).read_text()


def test_wandbs_arguments_reach_it_as_typed_wherever_it_stands_in_the_list(quick, tmp_path):
    options = (
        "offline=true",
        "to=[wandb,csv]",
        "name=007",
        "tags=abc",
        "version=12",
        "prefix=mine",
        f"save_dir={tmp_path}",
    )
    outcome = quick("classification", "logger=wandb", *(f"logger.{one}" for one in options))
    records = wandb_records(tmp_path)
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.display_name, list(run.tags), run.run_id) == ("007", ["abc"], "12")
    assert "offline, as asked" in outcome.out and "failed" not in outcome.out
    assert {"mine-test/accuracy", "mine-test/per_class.path"} < history(records).keys()
    assert (outcome.folder / "logs/metrics.csv").exists()


def test_a_disabled_or_unlisted_wandb_writes_nothing_and_costs_no_other_logger(quick, monkeypatch):
    unlisted = quick("classification", "logger=wandb", "logger.to=[csv,tensorboard]")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for outcome in (unlisted, quick("classification", "logger=wandb")):
        assert "failed" not in outcome.out and not (outcome.folder / "wandb").exists()
