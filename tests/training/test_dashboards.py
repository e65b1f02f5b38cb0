import csv
import html
import io
import itertools
import json
import re

import numpy as np
import pytest
import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from cv_pipeline.catalogue import TASKS
from tests.helpers import logged as logged_rows
from tests.helpers import wandb_records


def events(folder):
    return EventAccumulator(str(folder / "logs"), size_guidance={"images": 0, "tensors": 0, "scalars": 0}).Reload()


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
    tags = events(outcome.folder).Tags()
    assert names == {tag for tag in tags["scalars"] if not tag.startswith("By epoch/")} and names < set(logged)
    assert all(any(key.startswith(tag) for key in logged) for tag in (*tags["images"], "test/precision_recall"))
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


def test_tensorboard_gets_options_classes_curves_and_pictures(trained, task):
    run = trained(task)
    board, per_class, headline = events(run.folder), run.metrics["test"]["per_class"], TASKS[task].scorer.headline
    [content] = board.PluginTagToContent("hparams").values()
    options = HParamsPluginData.FromString(content).session_start_info.hparams
    epochs = int(options["trainer.max_epochs"].number_value)
    assert options["task"].string_value == task
    assert yaml.safe_load((run.folder / "logs/hparams.yaml").read_text())["trainer.max_epochs"] == epochs

    # TensorBoard opens the first two groups.
    tags = board.Tags()
    assert sorted({tag.partition("/")[0] for tag in tags["scalars"] + tags["images"]})[:2] == ["By epoch", "Pictures"]
    assert [event.step for event in board.Scalars("By epoch/train loss")] == list(range(1, epochs + 1))
    assert [int(row["epoch"]) for row in logged_rows(run.folder, "train/loss")] == list(range(1, epochs + 1))

    table = make_ndarray(board.Tensors("test/per_class/text_summary")[0].tensor_proto)[0].decode()
    for name, scores in per_class.items():
        assert re.search(rf"\| {name} \| [\d,]+ \| {scores['precision']:.3f} \|", table)
        hits, false, _, missed, precision, recall = make_ndarray(
            board.Tensors(f"test/precision_recall/{name}")[0].tensor_proto
        )
        assert (
            (np.diff(recall) <= 0).all()
            and recall[0] >= scores["recall"] - 0.05
            and precision[50] == pytest.approx(hits[50] / (hits + false)[50])
        )
        assert task == "segmentation" or (hits + missed == scores["support"]).all()

    assert {"Pictures/batch", "test/confusion", "test/images"} < set(tags["images"])
    previews = board.Images("Pictures/predictions")
    assert [one.step for one in previews] == [one.step for one in board.Scalars(f"val/{headline}")]
    pixels = [np.asarray(Image.open(io.BytesIO(one.encoded_image_string)).convert("L"), int) for one in previews]
    # The same images, with other predictions on them.
    assert all(np.median(np.abs(first - second)) < 8 for first, second in itertools.pairwise(pixels))
    assert (pixels[0] != pixels[-1]).any()


def test_names_stay_text_in_tensorboard(run, small, tmp_path, monkeypatch):
    monkeypatch.setenv("WHERE", "elsewhere")
    name, folder = "<b>*a*|[x](y) ${z", tmp_path / "$WHERE"
    outcome = run(
        "train",
        *small["classification"],
        "trainer.max_steps=1",
        f"data.rename={{star:'{name}'}}".replace("${", "\\${"),
        f"run_dir={folder}",
    )
    assert "failed" not in outcome.out and "could not" not in outcome.out and list(tmp_path.iterdir()) == [folder]
    table = markdown_to_safe_html(
        make_ndarray(events(folder).Tensors("test/per_class/text_summary")[0].tensor_proto)[0]
    )
    assert name in [html.unescape(cell) for cell in re.findall("<td>([^<]*)</td>", table)]
