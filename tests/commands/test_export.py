import re
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from cv_pipeline.inference.backends.onnx_backend import OnnxBackend
from cv_pipeline.inference.export import onnx_file
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.model_file import build_network, save_model
from cv_pipeline.nets.network import OwnCode
from cv_pipeline.targets import Decoding
from tests.helpers import REPOSITORY, save

OUTPUTS = {
    "classification": {"scores": [6]},
    "detection": {"boxes": [300, 4], "scores": [300], "labels": [300], "keep": [300]},
    "segmentation": {"mask": [64, 64], "logits": [6, 64, 64]},
}


@pytest.fixture(scope="module")
def exported(trained):
    files = {}

    def exported(task):
        files[task] = files.get(task) or cv_pipeline.export(trained(task).weights).weights
        return files[task]

    return exported


def test_the_export_is_one_file_with_the_documented_tensors_and_no_local_paths(exported, task):
    path = exported(task)
    session = OnnxBackend(path).session
    assert [(one.name, one.shape, one.type) for one in session.get_inputs()] == [
        ("images", ["batch", 64, 64, 3], "tensor(uint8)")
    ]
    assert {one.name: one.shape for one in session.get_outputs()} == {
        name: ["batch", *shape] for name, shape in OUTPUTS[task].items()
    }
    assert [(one.domain, one.version) for one in onnx.load(path).opset_import] == [("", 18)]
    assert [file.name for file in path.parent.glob("[!.]*")] == ["model.onnx"]
    assert str(REPOSITORY).encode() not in path.read_bytes() and b"site-packages" not in path.read_bytes()


def test_the_export_scores_like_the_model(trained, exported, run, task):
    model = trained(task)
    scores = run("evaluate", f"data.root={model.root}", f"weights={exported(task)}").json("metrics.json")["test"]
    for name in (TASKS[task].scorer.headline, "precision", "recall"):
        assert scores[name] == pytest.approx(model.metrics["test"][name], abs=0.002)


def test_the_snippet_in_the_docs_predicts_what_the_model_does(tmp_path, trained, exported, task, monkeypatch):
    run = trained(task)
    snippet = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/export.md").read_text(), re.DOTALL)[1]
    (tmp_path / "model.onnx").symlink_to(exported(task))
    monkeypatch.chdir(tmp_path)
    for scene in sorted(run.root.rglob("test_*.jpg"))[:4]:
        save(tmp_path / "photo.jpg", Image.open(scene).resize((150, 131)))
        exec(snippet, variables := {})
        [expected], result = cv_pipeline.load(run.weights).predict("photo.jpg"), variables["result"]
        if task == "classification":
            assert result == pytest.approx(expected.scores, abs=1e-4)
        elif task == "detection":
            assert [label for label, _, _ in result] == [box.label for box in expected.boxes]
            assert np.allclose([box for _, _, box in result], [box.box for box in expected.boxes], atol=0.02)
        else:
            assert (result == expected.mask).mean() > 0.999


@pytest.mark.slow
def test_an_export_that_differs_fails_and_is_not_kept(trained, run, task, monkeypatch):
    to_onnx = onnx_file.to_onnx

    def with_other_normalisation(network, card):
        network.mean += 3
        graph = to_onnx(network, card)
        network.mean -= 3
        return graph

    monkeypatch.setattr(onnx_file, "to_onnx", with_other_normalisation)
    outcome = run("export", f"weights={trained(task).weights}", status=1)
    assert "does not predict" in outcome.err and not outcome.folder.exists()


@pytest.mark.slow
def test_a_timm_detector_that_finds_nothing_exports_too(tmp_path, trained):
    card = read_card(trained("detection").weights)
    card = replace(
        card,
        architecture=replace(card.architecture, encoder="mobilenetv3_large_100"),
        decoding=Decoding(thresholds=(0.5,) * 5),
    )
    weights = build_network(card, OwnCode()).state_dict() | {"head.classes.bias": torch.full((5,), -30.0)}
    save_model(tmp_path / "model.safetensors", card, weights)
    model = cv_pipeline.load(cv_pipeline.export(tmp_path / "model.safetensors").weights)
    assert [one.boxes for one in model.predict(np.zeros((3, 50, 50, 3), np.uint8), threshold=0)] == [[], [], []]


@pytest.mark.slow
def test_opencv_runs_it_and_the_input_is_cast_before_anything_else(exported, trained, task):
    path, pixels = exported(task), np.asarray(Image.open(min(trained(task).root.rglob("test_*.jpg"))))[None]
    assert [node.op_type for node in onnx.load(path).graph.node if "images" in node.input] == ["Cast"]
    expected, network = OnnxBackend(path)(pixels, Decoding()), cv2.dnn.readNetFromONNX(str(path))
    network.setInput(pixels)
    for (name, ours), theirs in zip(expected.items(), network.forward(list(expected)), strict=True):
        assert np.allclose(ours[:, :3], theirs.reshape(ours.shape)[:, :3], atol=1e-3), name
