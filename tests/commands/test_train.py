import itertools
import shutil
from dataclasses import FrozenInstanceError, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

import cv_pipeline
from cv_pipeline.build.plan import plan_training
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.conf_folder import groups
from cv_pipeline.config.request import Request
from cv_pipeline.inference.loading import read_card
from cv_pipeline.training.callbacks import time_budget
from tests.helpers import logged, same_weights, save, voc, write

GOOD = {"classification": 0.85, "detection": 0.65, "segmentation": 0.55}
SUITED_TASK = {
    "loss=boxes": "detection",
    "loss=boxes_focal": "detection",
    "loss=l1": "regression",
    "loss=huber": "regression",
    "loss=cross_entropy_dice": "segmentation",
}


def test_each_task_learns_its_built_in_data(trained, task):
    run = trained(task)
    assert run.metrics["test"][TASKS[task].scorer.headline] > GOOD[task]
    assert min(run.metrics["test"]["precision"], run.metrics["test"]["recall"]) > 0.65
    for name in (
        "config.yaml",
        "dataset.json",
        "splits.csv",
        "report.html",
        "checkpoints/last.ckpt",
        "logs/metrics.csv",
    ):
        assert (run.folder / name).stat().st_size
    assert "optimizer_states" in torch.load(run.folder / "checkpoints/last.ckpt", weights_only=True)


def test_an_untrained_model_scores_badly(quick, task):
    assert quick(task, "optimizer.lr=0").json("metrics.json")["test"][TASKS[task].scorer.headline] < 0.3


def test_every_validation_is_logged_and_the_last_as_good_as_the_best_is_kept(trained, task):
    run, headline = trained(task), TASKS[task].scorer.headline
    rows = logged(run.folder, "val/loss")
    names = [headline, "precision", "recall", *["precision_30", "recall_30"] * (task == "detection")]
    assert len(rows) == len(logged(run.folder, "train/loss")) and all(
        row[f"val/{name}"] for row in rows for name in names
    )
    scores = [float(row[f"val/{headline}"]) for row in rows]
    since_best = scores[scores.index(max(scores)) :]
    assert any(run.metrics["val"][headline] == pytest.approx(score, abs=1e-4) for score in since_best)
    assert run.metrics["val"][headline] > max(scores) - 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        f"{group}={name}"
        for group, names in groups().items()
        for name in names
        if name not in ("wandb", "ddp_cpu", "eurosat", "voc", "mixture")
    ],
)
def test_every_config_option_composes_and_takes_a_step(run, small, option):
    task = option.removeprefix("task=") if option.startswith("task=") else SUITED_TASK.get(option, "classification")
    # A pretrained encoder's classifier has no width to set.
    narrow = [
        one
        for one in small[task]
        if "width" not in one or option not in ("model=medium", "model=heavy", "model=linear")
    ]
    checkpoint = torch.load(
        run("train", *narrow, "trainer.max_steps=2", option).folder / "checkpoints/last.ckpt", weights_only=True
    )
    assert checkpoint["global_step"] == 2
    if task == "anomaly":
        assert checkpoint["state_dict"]["network.head.centres"].any()
    else:
        assert checkpoint["optimizer_states"][0]["state"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "trainer.precision=bf16-mixed",
        "trainer.gradient_clip_val=1 trainer.accumulate_grad_batches=2",
        "trainer.limit_val_batches=0 schedule.averaging=0.5",
        "trainer.num_sanity_val_steps=1 data.size=50 data.batch_size=500",
    ],
)
def test_lightnings_own_options_work(quick, task, options):
    assert quick(task, *options.split()).json("metrics.json")["test"]["images"] == 18


def test_the_seed_and_the_saved_config_repeat_a_run(quick, run):
    first = quick("detection", "augment=strong").folder
    assert same_weights(first, run("train", "--config-path", first).folder)
    assert not same_weights(first, quick("detection", "augment=strong", "seed=1").folder)


def test_the_test_split_steers_nothing(tmp_path, tiny, quick):
    root = shutil.copytree(tiny["segmentation"], tmp_path / "set")
    for number, image in enumerate(sorted(root.glob("images/test/*"))):
        save(image, size=(90, 20))
        save(root / f"masks/test/{image.stem}.png", np.full((20, 90), number % 2, np.uint8))
    first, second = (
        quick("segmentation", *other).folder / "model.safetensors" for other in ([], [f"data.root={root}"])
    )
    assert same_weights(first.parent, second.parent)
    cards = [replace(read_card(one), history=None, score=None) for one in (first, second)]
    assert cards[0] == cards[1]


@pytest.mark.parametrize(("start_up", "warned"), [(10, False), (60, True)])
def test_a_budget_fits_the_schedule_to_the_clock(quick, monkeypatch, start_up, warned):
    """On a clock where each step takes two seconds, and closing takes ten."""
    seconds, set_deadline = itertools.count(start_up, 2), time_budget.TimeBudget._set_deadline
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    monkeypatch.setattr(
        time_budget.TimeBudget,
        "_set_deadline",
        lambda self, budget: set_deadline(self, time_budget.Budget(budget.seconds, 0, lambda: (0, 10))),
    )
    outcome = quick("classification", "budget=100", "trainer.max_steps=null")
    rates = [float(row["train/lr"]) for row in logged(outcome.folder, "train/lr")]
    assert next(seconds) == 92
    assert max(rates) == pytest.approx(4e-3) and rates[-3] > rates[-2] > rates[-1] == 0
    assert ("Start-up and scoring take" in outcome.out) is warned


def test_patience_stops_a_run_that_does_not_improve(quick):
    outcome = quick(
        "classification",
        "optimizer.lr=0",
        "trainer.max_steps=300",
        "trainer.check_val_every_n_epoch=1",
        "schedule.patience=2",
    )
    assert len(logged(outcome.folder, "val/loss")) == 3


def test_hundreds_of_boxes_and_none_train_together(tmp_path, run):
    for number in range(12):
        save(tmp_path / f"{number}.png", size=(64, 64))
        boxes = [("dot", (3 * x, 3 * y, 3 * x + 2, 3 * y + 2)) for x in range(20) for y in range(20)]
        write(tmp_path / f"{number}.xml", voc(boxes if number % 2 else [], (64, 64)))
    outcome = run("train", f"data.root={tmp_path}", "model.pretrained=false", "trainer.max_epochs=2")
    assert outcome.json("metrics.json")["test"]["max_boxes"] == 400
    assert read_card(outcome.folder / "model.safetensors").decoding.max_boxes == 800


def test_a_diverging_run_stops_with_the_remedy(quick):
    outcome = quick("segmentation", "optimizer=sgd", "optimizer.lr=1e30", "trainer.max_steps=6", status=1)
    assert "Lower optimizer.lr" in outcome.err and not (outcome.folder / "model.safetensors").exists()


def test_fine_tuning_keeps_shared_classes_by_name(tmp_path, trained, run):
    source = trained("classification")
    for old, new in {"ring": "ring", "star": "star", "disc": "coin"}.items():
        shutil.copytree(source.root / "test" / old, tmp_path / new)
    module, _ = cv_pipeline.assemble(tmp_path, weights=source.weights)
    before, classes = load_file(source.weights), read_card(source.weights).classes
    after = module.network.state_dict()
    assert torch.equal(
        after["head.classes.weight"][1:], before["head.classes.weight"][[classes.index("ring"), classes.index("star")]]
    )
    assert not after["head.classes.weight"][0].any()
    outcome = run("train", f"data.root={tmp_path}", f"weights={source.weights}", "trainer.max_epochs=5")
    assert outcome.json("metrics.json")["test"]["accuracy"] > 0.8


@pytest.mark.slow
def test_a_classifiers_encoder_can_start_a_detector(trained, tiny):
    source = trained("classification").weights
    module, _ = cv_pipeline.assemble(tiny["detection"], weights=source)
    ours = module.network.state_dict()
    assert all(
        torch.equal(ours[name], tensor) for name, tensor in load_file(source).items() if name.startswith("encoder.")
    )


def test_a_multirun_numbers_its_jobs_and_outlives_a_bad_one(quick):
    outcome = quick("classification", "--multirun", "optimizer.lr=0.01,-1,0.02", status=2)
    rates = {
        path.parent.name: yaml.safe_load(path.read_text())["optimizer"]["lr"]
        for path in outcome.folder.glob("*/config.yaml")
    }
    assert rates == {"0": 0.01, "2": 0.02}


def test_a_small_factor_does_not_round_the_rate_away(quick):
    config = yaml.safe_load((quick("detection", "model.lr_factor=0.01").folder / "config.yaml").read_text())
    assert config["optimizer"]["lr"] == pytest.approx(3e-5)


def test_the_plans_config_is_frozen_settled_and_what_the_run_saves(quick, small):
    plan = plan_training(Request([*small["detection"], "trainer.max_steps=2"]))
    saved = yaml.safe_load((quick("detection").folder / "config.yaml").read_text())
    assert saved == plan.config.to_values()
    assert [key for key, value in saved["model"].items() if value == "auto"] == ["compile"]
    with pytest.raises(FrozenInstanceError):
        plan.config.model.frozen = 8
