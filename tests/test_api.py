import logging
import os
import re
import signal
import warnings

import numpy as np
import pytest
from lightning.pytorch import Trainer
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from tests.helpers import REPOSITORY, write

SHORT = {"model": {"pretrained": False, "width": 16}, "trainer": {"max_epochs": 1}}


def process_state():
    root = logging.getLogger()
    return (
        os.getcwd(),
        root.level,
        list(root.handlers),
        root.manager.disable,
        list(warnings.filters),
        signal.getsignal(signal.SIGINT),
    )


def test_calls_can_repeat_and_leave_the_process_as_it_was(tiny):
    before = process_state()
    first, second = (cv_pipeline.train(tiny["detection"], "optimizer=adamw", **SHORT) for _ in range(2))
    assert first.folder != second.folder and first.metrics == second.metrics
    assert (
        cv_pipeline.evaluate(tiny["detection"], weights=first.weights).metrics["test"]["map"]
        == first.metrics["test"]["map"]
    )
    assert cv_pipeline.inspect(tiny["detection"]).dataset == first.dataset
    with pytest.raises(cv_pipeline.InputError, match=r"data\.size"):
        cv_pipeline.train(data={"sise": 3})
    assert process_state() == before


def test_paths_pil_images_and_arrays_give_the_same_prediction(trained, task):
    run = trained(task)
    model, path = cv_pipeline.load(run.weights), sorted(run.root.rglob("test_*.jpg"))[0]
    array = np.asarray(Image.open(path))
    first, *others = [
        *model.predict([path, str(path), Image.open(path), array, array / 255]),
        *model.predict(array),
        *model.predict(array[None]),
    ]
    assert first.image == path and len(others) == 6 and (first.label or first.boxes or first.mask.any())
    for other in others:
        assert other.label == first.label and np.array_equal(other.mask, first.mask)
        assert np.allclose([box.box for box in other.boxes or []], [box.box for box in first.boxes or []], atol=0.02)
    with pytest.raises(cv_pipeline.InputError, match="height, width"):
        model.predict(array.transpose(2, 0, 1))


@pytest.mark.filterwarnings("ignore")
def test_the_modules_work_in_a_users_own_trainer(tmp_path, tiny, task):
    module, data = cv_pipeline.assemble(tiny[task], model=SHORT["model"])
    trainer = Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(module, data)
    [scores] = trainer.test(module, data, verbose=False)
    module.save(tmp_path / "mine.safetensors")
    ours = cv_pipeline.evaluate(tiny[task], weights=tmp_path / "mine.safetensors").metrics["test"]
    for name in (TASKS[task].scorer.headline, "precision"):
        assert scores[f"test/{name}"] == pytest.approx(ours[name], abs=1e-3)


@pytest.mark.parametrize(
    ("task", "name"),
    [("classification", "TinyClassifier"), ("detection", "TinyEncoder"), ("segmentation", "TinyEncoder")],
)
def test_the_own_networks_in_the_docs_train_and_load(tmp_path, monkeypatch, tiny, run, refused, task, name):
    docs = (REPOSITORY / "docs/extending.md").read_text()
    source, config = (re.search(rf"```{language}\n(.*?)```", docs, re.DOTALL)[1] for language in ("python", "yaml"))
    write(tmp_path / "my_nets.py", source)
    write(tmp_path / "my_conf/model/tiny.yaml", config.replace("TinyClassifier", name))
    monkeypatch.chdir(tmp_path)
    naming = "--config-dir", "my_conf", "model=tiny"
    outcome = run("train", f"data.root={tiny[task]}", "trainer.max_epochs=1", *naming)
    weights = outcome.folder / "model.safetensors"
    assert "Name it again" in refused("evaluate", f"data.root={tiny[task]}", f"weights={weights}")
    again = run("evaluate", f"data.root={tiny[task]}", f"weights={weights}", *naming)
    assert again.json("metrics.json")["test"]["confusion"] == outcome.json("metrics.json")["test"]["confusion"]
    exec(source, classes := {})
    assert cv_pipeline.load(weights, network=classes[name]).task == task
