import csv
import json
import struct
import subprocess
import sys

import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cv_pipeline.scoring import SCORERS

BLOCK, HEADER = 32768, 7


def wandb_records(folder):
    """Reads back a run's `.wandb` file, which is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = folder.glob("wandb/offline-run-*/*.wandb")
    content, at, parts, records = path.read_bytes(), HEADER, b"", []
    while at + HEADER <= len(content):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, part = struct.unpack_from("<IHB", content, at)
        parts, at = parts + content[at + HEADER : at + HEADER + length], at + HEADER + length
        if part in (1, 4):
            records.append(Record.FromString(parts))
            parts = b""
    return records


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
    headline = SCORERS[task].headline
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


def test_each_job_of_a_multirun_is_its_own_run_in_one_group_and_nothing_prompts(tmp_path, tiny):
    options = [
        f"data.root={tiny['classification']}",
        "model.pretrained=false",
        "trainer.max_steps=1",
        "logger=wandb",
        f"run_dir={tmp_path}",
    ]
    # Input stays open and silent, so a prompt would wait until the time-out.
    with subprocess.Popen(
        [sys.executable, "-m", "cv_pipeline", "train", "-m", "seed=0,1", *options],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.wait(180) == 0 and process.stderr.read() == b""
    first, second = (
        next(record.run for record in wandb_records(tmp_path / job) if record.HasField("run")) for job in "01"
    )
    assert first.run_id != second.run_id and first.run_group == second.run_group == tmp_path.name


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
