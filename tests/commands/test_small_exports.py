"""Int8 and OpenVINO."""

import subprocess
import sys

import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline.catalogue import TASKS
from cv_pipeline.inference.export import int8
from tests.helpers import released_model, scenes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["two-classes", "regression", "tiled-detection", "segmentation"])
def test_openvino_predicts_alike_without_torch_or_its_telemetry(run, refused, name):
    outcome = run("export", f"weights={released_model(name)}", "export.format=openvino")
    assert sorted(file.name for file in outcome.folder.glob("*")) == [".cv-pipeline", "model.bin", "model.xml"]
    path = outcome.folder / "model.xml"
    for ours, theirs in zip(
        *(cv_pipeline.load(one).predict(scenes(3)) for one in (path, released_model(name))), strict=True
    ):
        assert (ours.scores or ours.values or {}) == pytest.approx(theirs.scores or theirs.values or {}, abs=1e-3)
        assert [box.score for box in ours.boxes or ()] == pytest.approx(
            [box.score for box in theirs.boxes or ()], abs=1e-3
        )
        assert ours.mask is None or (ours.mask == theirs.mask).mean() > 0.999
    program = "import sys, cv_pipeline; cv_pipeline.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program, path], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "openvino" in modules and not {"torch", "openvino_telemetry"} & {*modules}
    path.with_suffix(".bin").unlink()
    assert "model.bin beside it is missing" in refused("predict", f"weights={path}", f"source={__file__}")


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("classification", "onnx"),
        ("instance_segmentation", "openvino"),
        ("keypoints", "onnx"),
        ("rotated_detection", "onnx"),
    ],
)
def test_int8_is_smaller_and_the_score_that_it_states_is_its_own(trained, run, task, kind):
    model, headline = trained(task), TASKS[task].scorer.headline
    export = cv_pipeline.export(model.weights, data={"root": model.root}, export={"int8": True, "format": kind})
    score = run("evaluate", f"data.root={model.root}", f"weights={export.weights}", "split=val").json("metrics.json")[
        "val"
    ]
    assert score[headline] == pytest.approx(cv_pipeline.load(export.weights).card.score["value"], abs=1e-6)
    assert score[headline] >= model.metrics["val"][headline] - 0.021
    assert max(file.stat().st_size for file in export.folder.iterdir()) < 0.8 * model.weights.stat().st_size


def test_int8_fails_with_the_figures_and_sees_only_training_images(trained, run, refused, monkeypatch, tiny):
    model, quantised, seen = trained("classification"), int8.quantised, []

    def badly(graph, inputs, scratch):
        seen.extend(one.tobytes() for one in inputs)
        return quantised(graph, [0 * inputs[0] + 128], scratch)

    monkeypatch.setattr(int8, "quantised", badly)
    options = f"weights={model.weights}", "export.int8=true"
    outcome = run("export", *options, f"data.root={model.root}", status=1)
    assert (
        f"accuracy is {model.metrics['val']['accuracy']:.3f} in float32" in outcome.err and not outcome.folder.exists()
    )
    assert seen and {*seen} <= {Image.open(file).tobytes() for file in model.root.rglob("train_*.jpg")}
    assert "share no name" in refused(
        "export",
        *options,
        f"data.root={tiny['classification']}",
        "data.rename={" + ",".join(f"{name}:x{name}" for name in cv_pipeline.load(model.weights).classes) + "}",
    )
    assert "only for export.int8" in refused("export", options[0], f"data.root={model.root}")
