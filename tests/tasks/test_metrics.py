"""Scores as torchmetrics `Metric`s, and those that a user adds."""

import pickle

import numpy as np
import pytest
import torchmetrics
from lightning.pytorch import Callback, Trainer
from sklearn.metrics import roc_auc_score
from torchmetrics import Metric

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from tests.helpers import logged

# For each task: ready-made metrics, and the score of ours that each must equal on this data.
EQUIVALENTS = {
    "classification": {"torchmetrics.Accuracy": "accuracy"},
    "multilabel": {"torchmetrics.AveragePrecision": "mean_ap"},
    "regression": {"torchmetrics.R2Score": "r2"},
    "detection": {"torchmetrics.detection.MeanAveragePrecision": "map"},
    "segmentation": {"{_target_:torchmetrics.Accuracy,average:micro}": "pixel_accuracy"},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", TASKS)
def test_a_users_own_trainer_logs_the_modules_metrics_and_resets_them(tmp_path, small, task):
    module, data = pickle.loads(pickle.dumps(cv_pipeline.assemble(None, *small[task])))
    names, seen = [TASKS[task].scorer.headline, *TASKS[task].scorer.rates], {}

    class Reading(Callback):
        def on_validation_epoch_end(self, trainer, module):
            seen.update({name: float(module.val_metrics[name].compute()) for name in names})

    trainer = Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, callbacks=[Reading()], logger=False)
    trainer.fit(module, data)
    assert all(isinstance(module.val_metrics[name], Metric) for name in names)
    assert seen == {name: float(trainer.callback_metrics[f"val/{name}"]) for name in names}
    assert not module.val_metrics.all_scores.scorer.rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "devices"),
    [
        *((task, 1) for task in EQUIVALENTS),
        *((task, 2) for task in ("instance_segmentation", "detection", "classification")),
    ],
)
def test_an_added_metric_reaches_the_logs_with_the_whole_splits_value(run, small, task, devices):
    has_boxes = TASKS[task].kind.unit == "boxes"
    [(metric, ours)] = EQUIVALENTS["detection" if has_boxes else task].items()
    # With two devices, the second gets two validation images of the detector's and none of the classifier's.
    options = f"trainer.devices={devices}", f"data.batch_size={8 if has_boxes else 9}", "trainer.max_epochs=8"
    rows = logged(run("train", *small[task], *options, f"metrics.theirs={metric}").folder, "val/loss")
    theirs = "val/theirs/map" if has_boxes else "val/theirs"
    assert float(rows[-1][theirs]) != 0
    assert [float(row[theirs]) for row in rows] == pytest.approx([float(row[f"val/{ours}"]) for row in rows], abs=2e-3)


def test_binary_metrics_get_the_positive_class_and_vectors_are_logged_by_class(tiny):
    metrics = {
        "auroc": "torchmetrics.classification.BinaryAUROC",
        "each": {"_target_": "torchmetrics.Recall", "average": "none"},
    }
    options = "data.drop=[disc,ring,square,star]", "scoring.positive=nothing", "model=linear", "trainer.max_steps=1"
    run = cv_pipeline.train(tiny["classification"], *options, metrics=metrics)
    [row], files = logged(run.folder, "val/auroc"), sorted(tiny["classification"].glob("val/[nt]*/*"))
    scores = [one.scores["nothing"] for one in cv_pipeline.load(run.weights).predict(files)]
    assert float(row["val/auroc"]) == pytest.approx(
        roc_auc_score([one.parent.name == "nothing" for one in files], scores)
    )
    assert np.mean([float(row[f"val/each/{name}"]) for name in ("nothing", "triangle")]) == pytest.approx(
        float(row["val/recall"])
    )


def test_a_mask_metric_that_knows_no_void_is_spared_it(quick):
    [row] = logged(quick("segmentation", "+metrics.dice=torchmetrics.segmentation.DiceScore").folder, "val/dice")
    assert 0 < float(row["val/dice"]) < 1


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("metrics.a=torchmetrics.Acuracy", "Cannot import torchmetrics.Acuracy for metrics.a"),
        ("metrics.a=torch.nn.ReLU", "no torchmetrics.Metric"),
        ("metrics.a=torchmetrics.ConfusionMatrix", "only numbers can be logged"),
        ("metrics.a=torchmetrics.R2Score", "metrics.a does not work here"),
        ("metrics.a={_target_:torchmetrics.Accuracy,top_k:99}", "top_k"),
        ("metrics.recall=torchmetrics.Recall", "called recall already"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_training(quick, option, cause):
    outcome = quick("classification", option, status=2)
    assert cause in outcome.err and len(outcome.err.splitlines()) == 1 and not outcome.folder.exists()


class FailsLater(torchmetrics.MeanMetric):
    """Passes the trial before training, which is its first batch."""

    batches = 0

    def update(self, preds, target):
        FailsLater.batches += 1
        if FailsLater.batches > 1:
            raise IndexError("not this batch")
        super().update(1.0)


def test_a_metric_that_fails_later_is_dropped_and_the_run_goes_on(quick, monkeypatch):
    monkeypatch.setattr(FailsLater, "batches", 0)
    outcome = quick("classification", f"metrics.late={__name__}.FailsLater", "metrics.auroc=torchmetrics.AUROC")
    assert outcome.out.count("not this batch\nThe run goes on without it.") == 1
    assert logged(outcome.folder, "val/auroc") and (outcome.folder / "model.safetensors").exists()


def test_scores_without_the_background_are_logged_by_class(quick):
    dice = "metrics.dice={_target_:torchmetrics.segmentation.DiceScore,include_background:false,average:none}"
    outcome = quick("segmentation", dice)
    _, *objects = outcome.json("metrics.json")["val"]["per_class"]
    [row] = logged(outcome.folder, "val/loss")
    assert {key for key in row if key.startswith("val/dice")} == {f"val/dice/{name}" for name in objects}
