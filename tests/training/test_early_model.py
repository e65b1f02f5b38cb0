"""Wrong training labels are found although a long run learns them by heart."""

import csv

import numpy as np
import pytest
from PIL import Image

from cv_pipeline.training.callbacks.checkpointing import LastCheckpoint
from cv_pipeline.training.callbacks.early_model import EarlyModel
from tests.helpers import read, save, write


def doubted(outcome):
    with (outcome.folder / "suspects.csv").open(encoding="utf-8-sig") as file:
        return [row["image"] for row in csv.DictReader(file) if row["split"] == "train" and row["confidence"]]


@pytest.mark.slow
def test_the_early_model_finds_what_the_last_has_learnt_also_after_resuming(run, tmp_path, monkeypatch):
    root, rng = tmp_path / "data", np.random.default_rng(0)
    for number in range(160):
        tint = 40 * np.eye(3)[number % 2]
        save(
            root / "ab"[number % 2] / f"{number}.png",
            Image.fromarray((rng.integers(200, size=(16, 16, 3)) + tint).astype(np.uint8)),
        )
    dataset = read(root)
    spoilt = {one.name: "ba"[one.target.index] for one in dataset.splits["train"][::12]}
    write(tmp_path / "spoilt.csv", "\n".join(["image,correction", *map(",".join, spoilt.items())]))
    options = [
        *(f"data.root={root}", f"data.corrections={tmp_path / 'spoilt.csv'}", "data.size=16"),
        *("model=mlp", "augment=none", "trainer.max_epochs=32", "trainer.check_val_every_n_epoch=5"),
        *("data.batch_size=54", "optimizer=adamw", "optimizer.lr=0.001", "report.inside=false", "logger=csv"),
    ]

    def interrupt(_, trainer, module):
        if trainer.current_epoch == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LastCheckpoint, "on_train_epoch_start", interrupt)
        stopped = run("train", *options, status=130)
    run("train", f"resume={stopped.folder}")
    assert "early in the run" in (stopped.folder / "report.html").read_text()
    monkeypatch.setattr(EarlyModel, "on_validation_end", lambda *_: None)
    early, last = (len({*doubted(one)} & {*spoilt}) for one in (stopped, run("train", *options)))
    assert early >= last + 2
