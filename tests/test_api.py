import ast
import itertools
import logging
import os
import re
import signal
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import packages_distributions

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from tests.helpers import REPOSITORY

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
        logging.getLogRecordFactory(),
        list(sys.path),
        torch.get_rng_state().numpy().tobytes(),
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


def test_threads_that_load_models_leave_the_process_as_it_was():
    paths = sorted(REPOSITORY.glob("tests/fixtures/format-*/*/model.safetensors"))
    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(cv_pipeline.load, 2 * paths))) == 2 * len(paths)
    assert process_state() == before


def test_assembling_draws_weights_from_its_own_seed(tiny):
    def weights(seed):
        module, _ = cv_pipeline.assemble(tiny["classification"], seed=seed, **SHORT)
        return next(module.parameters())

    before = process_state()
    first, other = weights(0), weights(1)
    assert process_state() == before
    torch.rand(1)
    assert torch.equal(weights(0), first) and not torch.equal(first, other)


def test_predictions_stream_from_an_endless_source():
    model, taken = cv_pipeline.load(REPOSITORY / "tests/fixtures/format-1/classification/model.safetensors"), []
    frames = (taken.append(number) or np.full((20, 20, 3), number % 256, np.uint8) for number in itertools.count())
    assert {len(taken) - done for done, _ in zip(range(50), model.stream(frames), strict=False)} == {1}


def test_every_library_that_is_imported_is_declared():
    imported = set()
    for path in (REPOSITORY / "cv_pipeline").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported.update(name.partition(".")[0] for name in names)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["openvino"]
    declared, providers = {re.match(r"[\w-]+", one)[0] for one in requirements}, packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"cv_pipeline"}
    names = {one: {name.lower().replace("_", "-") for name in providers[one]} for one in libraries}
    assert [one for one in libraries if not names[one] & declared] == []


def test_frames_may_come_in_one_buffer_that_is_used_again():
    model = cv_pipeline.load(REPOSITORY / "tests/fixtures/format-1/classification/model.safetensors")

    def frames():
        buffer = np.zeros((64, 64, 3), np.uint8)
        for level in range(0, 250, 5):
            buffer[:] = level
            yield buffer

    def scores(predictions):
        return np.array([list(one.scores.values()) for one in predictions])

    expected = scores(model.predict([frame.copy() for frame in frames()]))
    assert np.ptp(expected, axis=0).max() > 1e-4
    assert scores(model.predict(frames())) == pytest.approx(expected, abs=1e-6)
    assert scores(model.stream(frames())) == pytest.approx(expected, abs=1e-5)
