"""No default throws evidence away, and a model that has learnt nothing says so."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import cv_pipeline
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.ops.ridge import explained_shares, left_out_predictions
from cv_pipeline.training.callbacks.checkpointing import BestModel
from tests.helpers import save, voc, write

FROM_SCRATCH = ("model.pretrained=false", "model.width=16", "trainer.accelerator=cpu")


def wedge(random, way):
    """A picture with a triangle that points left or right, the triangle's box, and its mask."""
    image, mask = Image.fromarray(random.integers(90, 140, (48, 48, 3), np.uint8)), Image.new("L", (48, 48))
    x, y = random.integers(14, 34, 2).tolist()
    corners = [(x + 10 * way, y), (x - 10 * way, y - 9), (x - 10 * way, y + 9)]
    ImageDraw.Draw(mask).polygon(corners, 1)
    return image, (x - 10, y - 9, x + 10, y + 9), mask, corners


@pytest.mark.parametrize("task", ["classification", "regression", "detection", "segmentation"])
@pytest.mark.parametrize("is_handed", [True, False])
def test_flips_are_off_where_a_mirror_changes_the_labels(tmp_path, task, is_handed):
    random, rows = np.random.default_rng(0), ["image,angle"]
    for number in range(70):
        label = number % 2
        image, box, mask, corners = wedge(random, (1, -1)[label if is_handed else random.integers(2)])
        ImageDraw.Draw(image).polygon(corners, "white" if is_handed else ("white", "red")[label])
        save(tmp_path / ("ab"[label] if task == "classification" else "images") / f"{number}.png", image)
        rows.append(f"images/{number}.png,{label + number / 1000}")
        if task == "detection":
            write(tmp_path / f"annotations/{number}.xml", voc([("ab"[label], box)], (48, 48), f"{number}.png"))
        elif task == "segmentation":
            save(tmp_path / f"masks/{number}.png", Image.fromarray(np.asarray(mask) * np.uint8(label + 1)))
    if task == "regression":
        write(tmp_path / "labels.csv", "\n".join(rows))
    overrides = [f"data.root={tmp_path}", f"task={task}", "augment=whole", *FROM_SCRATCH]
    assert plan_training(Request(overrides)).config.augment.flip_horizontal == (0 if is_handed else 0.5)


def test_a_spot_at_the_side_of_a_wide_picture_is_learnt(run, tmp_path):
    random = np.random.default_rng(0)
    for number in range(120):
        image, x, y = (
            Image.fromarray(random.integers(90, 140, (36, 64, 3), np.uint8)),
            random.choice([1, 53]),
            random.integers(2, 24),
        )
        if number % 2:
            ImageDraw.Draw(image).ellipse([x, y, x + 9, y + 9], "red")
        save(tmp_path / ("ok", "defect")[number % 2] / f"{number}.png", image)
    outcome = run("train", f"data.root={tmp_path}", *FROM_SCRATCH, "trainer.max_epochs=8")
    assert outcome.json("metrics.json")["test"]["accuracy"] > 0.9
    assert "guessing" not in outcome.out


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression", "detection", "segmentation"])
def test_an_untrained_model_is_said_to_be_no_better_than_guessing(quick, task):
    outcome = quick(task, "optimizer.lr=1e-9")
    assert "may be as low as" in outcome.out
    sentence = "This model is no better than guessing, as far as 18 images of the test split can tell"
    assert sentence in outcome.out and sentence in (outcome.folder / "report.html").read_text()
    assert outcome.json("metrics.json")["test"]["no_better_than_guessing"] is True


@pytest.mark.parametrize(
    ("scores", "labels", "sign", "kept"),
    [
        ([0.7, 0.87, 0.83, 0.83], 30, 1, 4),
        ([0.7, 0.87, 0.83, 0.83], 3000, 1, 2),
        ([0.7, 0.87, 0.83, 0.83], None, 1, 2),
        ([0.87, 0.83, 0.79, 0.75], 30, 1, 2),
        ([5.0, 3.0, 3.2, 4.0], 30, -1, 3),
    ],
)
def test_a_later_epoch_is_kept_unless_it_is_worse_beyond_noise(tmp_path, scores, labels, sign, kept):
    best, saved = BestModel(tmp_path, "val/score", sign, None, None, labels), []
    for epoch, score in enumerate(scores):
        trainer = SimpleNamespace(sanity_checking=False, current_epoch=epoch, callback_metrics={"val/score": score})
        best.on_validation_end(trainer, SimpleNamespace(save=lambda _, epoch=epoch: saved.append(epoch + 1)))
    assert best.epoch == saved[-1] == kept


@pytest.mark.parametrize(
    ("scores", "losses", "kept"),
    [
        ([0.60, 0.62, 0.615, 0.61], [3.4, 3.2, 3.21, 3.22], 4),
        ([0.60, 0.62, 0.615, 0.61], [3.4, 3.2, 3.21, 3.4], 3),
        ([0.60, 0.62, 0.615, 0.62], [3.4, 3.2, 3.3, 3.4], 4),
        ([0.60, 0.62, 0.615, 0.61], [-3.0, -3.2, -3.19, -3.0], 3),
    ],
)
def test_a_lower_score_is_not_put_down_to_noise_once_the_loss_has_risen_too(tmp_path, scores, losses, kept):
    state = None
    for epoch, (score, loss) in enumerate(zip(scores, losses, strict=True)):
        # Resumed each time.
        best, metrics = BestModel(tmp_path, "val/score", 1, None, None, 225), {"val/score": score, "val/loss": loss}
        best.load_state_dict(state or best.state_dict())
        trainer = SimpleNamespace(sanity_checking=False, current_epoch=epoch, callback_metrics=metrics)
        best.on_validation_end(trainer, SimpleNamespace(save=lambda _: None))
        state = best.state_dict()
    assert best.epoch == kept


def test_left_out_predictions_are_those_of_models_fitted_without_each_row(monkeypatch):
    monkeypatch.setattr("cv_pipeline.ops.ridge._PENALTIES", (0.3,))
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(20, 30)), random.normal(size=(20, 2))
    penalty = 0.3 * np.square(features).sum(1).mean()
    for row, found in enumerate(left_out_predictions(features, targets)):
        x, y = np.delete(features, row, 0), np.delete(targets, row, 0)
        assert found == pytest.approx(features[row] @ np.linalg.solve(x.T @ x + penalty * np.eye(30), x.T @ y))


@pytest.mark.parametrize("seed", range(5))
def test_a_probe_finds_nothing_in_noise_however_many_features_it_has(seed):
    random = np.random.default_rng(seed)
    features, labels = random.normal(size=(80, 800)), np.eye(2)[np.arange(80) % 2]
    assert explained_shares(features, labels).max() < 0.15
    assert explained_shares(features + labels[:, :1], labels).min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_a_picture_of_another_shape_is_seen_at_the_scale_that_was_learnt(run, tmp_path, task):
    random = np.random.default_rng(0)
    for split, count, size in (("train", 40, (128, 32)), ("val", 8, (128, 32)), ("test", 8, (32, 128))):
        for number in range(count):
            image, mask = Image.fromarray(random.integers(90, 140, (*size[::-1], 3), np.uint8)), Image.new("L", size)
            x, y = (int(random.integers(1, side - 13)) for side in size)
            ImageDraw.Draw(image).rectangle([x, y, x + 11, y + 11], "red")
            ImageDraw.Draw(mask).rectangle([x, y, x + 11, y + 11], 1)
            # A smaller square is no object, so a model that shrinks the picture goes wrong.
            far = [
                (place + side // 2) % (side - 4) if side > 32 else place
                for place, side in zip((x, y), size, strict=True)
            ]
            ImageDraw.Draw(image).rectangle([*far, far[0] + 2, far[1] + 2], "red")
            save(tmp_path / split / f"images/{number}.png", image)
            if task == "detection":
                write(
                    tmp_path / split / f"images/{number}.xml",
                    voc([("a", (x + 1, y + 1, x + 12, y + 12))], size, f"{number}.png"),
                )
            else:
                save(tmp_path / split / f"masks/{number}.png", mask)
    outcome = run("train", f"data.root={tmp_path}", *FROM_SCRATCH, "data.size=128", "trainer.max_epochs=15")
    assert outcome.json("metrics.json")["test"]["map_50" if task == "detection" else "miou"] > 0.85
    found = cv_pipeline.load(outcome.folder / "model.safetensors").predict(image)[0]
    if task == "detection":
        assert found.boxes[0].box == pytest.approx([x, y, x + 12, y + 12], abs=2.5)
    else:
        assert (found.mask != np.asarray(mask)).sum() < 40
