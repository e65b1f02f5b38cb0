"""What the textbooks say of linear models and perceptrons, through the real training loop."""

import numpy as np
import pytest

import cv_pipeline
from tests.helpers import logged, save, write


def test_a_linear_model_learns_fahrenheit_from_celsius_and_stops_at_the_target_loss(tmp_path, run):
    def picture(celsius):
        return np.full((64, 64, 3), 2 * (celsius + 20), np.uint8)

    rows = ["image,fahrenheit"]
    for celsius in range(-10, 101):
        rows.append(f"{save(tmp_path / f'{celsius}.png', picture(celsius)).name},{1.8 * celsius + 32:.1f}")
    write(tmp_path / "labels.csv", "\n".join(rows))
    options = ["model=linear", "loss=mse", "optimizer=sgd", "schedule.target_loss=1e-5", "trainer.max_epochs=100"]
    outcome = run("train", f"data.root={tmp_path}", *options)

    losses = [float(row["train/loss"]) for row in logged(outcome.folder, "train/loss")]
    assert "12,289 parameters" in outcome.out and "Reached the target loss" in outcome.out
    assert len(losses) < 100 and losses[-1] <= 1e-5 < min(losses[:-1])
    assert outcome.json("metrics.json")["test"]["mae"] < 0.2
    # Both lie outside the training range.
    found = cv_pipeline.load(outcome.folder / "model.safetensors").predict([picture(-20), picture(107)])
    assert [one.values["fahrenheit"] for one in found] == pytest.approx([-4, 224.6], abs=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("gate", [np.logical_and, np.logical_or, np.logical_xor], ids=["and", "or", "xor"])
def test_only_a_hidden_layer_learns_xor(tmp_path, run, model, gate):
    rng = np.random.default_rng(0)
    for split, count in (("train", 96), ("val", 24), ("test", 40)):
        for number in range(count):
            left, right = number % 2, number // 2 % 2
            pixels = rng.integers(40, size=(16, 16, 3), dtype=np.uint8)
            pixels[4:12, 1:7] += np.uint8(200 * left)
            pixels[4:12, 9:15] += np.uint8(200 * right)
            save(tmp_path / split / str(gate(left, right)) / f"{number}.png", pixels)
    options = [f"model={model}", "data.size=16", "trainer.max_epochs=25", "optimizer.lr=0.02", "logger=none"]
    accuracy = run("train", f"data.root={tmp_path}", *options).json("metrics.json")["test"]["accuracy"]
    assert accuracy <= 0.8 if (model, gate) == ("linear", np.logical_xor) else accuracy == 1


def test_a_convnet_has_the_depth_and_width_asked_for(tiny):
    module, _ = cv_pipeline.assemble(tiny["classification"], "model=convnet", "model.depth=2", "model.width=8")
    first, second, head = 3 * 4 * 9 + 2 * 4, 4 * 8 * 9 + 2 * 8, 2 * 8 + 8 * 6 + 6
    assert sum(parameter.numel() for parameter in module.network.parameters()) == first + second + head


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_flat_models_are_refused_where_places_matter(refused, small, task):
    assert "model=convnet" in refused("train", *small[task], "model=mlp")
