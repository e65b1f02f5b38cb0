"""The examples in docs/extending.md, as they stand there, and the other ways in which a user's code joins in."""

import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

import cv_pipeline
from cv_pipeline.inference.loading import read_card
from tests.helpers import REPOSITORY, logged, save, write


def example(title):
    """The Python and the YAML under a heading."""
    section = (REPOSITORY / "docs/extending.md").read_text().partition(f"## {title}\n")[2]
    return [re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1] for language in ("python", "yaml")]


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a user's module, and perhaps a config file, into a working directory of its own."""
    monkeypatch.chdir(tmp_path)

    def own(name, code, config="", group=None):
        write(tmp_path / f"{name}.py", code)
        monkeypatch.delitem(sys.modules, name, raising=False)
        if group:
            write(tmp_path / f"my_conf/{group}/{name}.yaml", config)
        return "--config-dir", "my_conf", f"{group}={name}"

    return own


@pytest.mark.parametrize(
    ("task", "name"),
    [("classification", "TinyClassifier"), ("detection", "TinyEncoder"), ("segmentation", "TinyEncoder")],
)
def test_own_networks_train_and_load(own, tiny, run, refused, task, name):
    code, config = example("A network of your own")
    naming = own("my_nets", code, config.replace("TinyClassifier", name), "model")
    outcome = run("train", f"data.root={tiny[task]}", "trainer.max_epochs=1", *naming)
    weights = outcome.folder / "model.safetensors"
    assert "Name it again" in refused("evaluate", f"data.root={tiny[task]}", f"weights={weights}")
    again = run("evaluate", f"data.root={tiny[task]}", f"weights={weights}", *naming)
    assert again.json("metrics.json")["test"]["confusion"] == outcome.json("metrics.json")["test"]["confusion"]
    exec(code, classes := {})
    assert cv_pipeline.load(weights, network=classes[name]).task == task


def test_an_own_network_is_compared_with_a_built_in_one(own, tiny, run, quick):
    naming, data = own("my_nets", *example("A network of your own"), "model"), f"data.root={tiny['classification']}"
    ours, built_in = run("train", data, "trainer.max_steps=2", *naming), quick("classification")
    files = (f"{key}={one.folder / 'model.safetensors'}" for key, one in (("weights", ours), ("against", built_in)))
    difference = run("evaluate", data, *files, *naming).json("metrics.json")["test"]["difference"]["accuracy"]
    first, second = (one.json("metrics.json")["test"]["accuracy"] for one in (ours, built_in))
    assert difference["value"] == pytest.approx(first - second)


def test_a_module_that_lacks_its_method_is_refused(own, small, refused):
    own("hollow", "from cv_pipeline.tasks.fitted import FittedModule\nclass Hollow(FittedModule): pass")
    assert "must define fit_batch" in refused("train", *small["classification"], "recipe.module=hollow.Hollow")


FIXED_OUTPUTS = """
class Fixed(TinyClassifier):
    def __init__(self):
        super().__init__(2)

class Declared(Fixed):
    class_layers = ("head",)
"""


@pytest.mark.parametrize("name", ["TinyClassifier", "Declared", "Fixed"])
def test_fine_tuning_an_own_network_keeps_classes_by_name(own, tmp_path, name):
    own("my_nets", example("A network of your own")[0] + FIXED_OUTPUTS)
    for folder, classes in {"first": ("cat", "dog"), "second": ("dog", "fox")}.items():
        for number in range(24):
            save(tmp_path / folder / classes[number % 2] / f"{number}.png")
    options = {"model": {"network": {"_target_": f"my_nets.{name}"}}, "trainer": {"max_steps": 2}}
    weights = cv_pipeline.train("first", **options).weights
    if name == "Fixed":
        with pytest.raises(cv_pipeline.InputError, match="class_layers"):
            cv_pipeline.assemble("second", weights=weights, **options)
        return
    before, after = (
        load_file(weights),
        cv_pipeline.assemble("second", weights=weights, **options)[0].network.state_dict(),
    )
    for tensor in ("encoder.head.weight", "encoder.head.bias"):
        (cat, dog), (new_dog, fox) = before.pop(tensor), after[tensor]
        assert torch.equal(new_dog, dog) and not torch.equal(fox, dog) and not torch.equal(fox, cat)
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items())


def test_a_task_is_one_file_and_one_yaml_file_with_options_of_its_own(own, run, refused, small):
    naming = own("grading", *example("A task"), "task")
    options = *naming, *small["classification"], "trainer.max_steps=2"
    outcome, heavier = run("train", *options), run("train", *options, "recipe.distance_weight=5")
    scores = outcome.json("metrics.json")["test"]
    assert next(iter(scores)) == "grade_error" and scores["grade_error"] > 0
    first, second = (float(logged(one.folder, "train/loss")[0]["train/loss"]) for one in (outcome, heavier))
    assert second > first + 4 and logged(outcome.folder, "val/grade_error")
    again = run("evaluate", *naming, small["classification"][0], f"weights={outcome.folder / 'model.safetensors'}")
    assert again.json("metrics.json")["test"]["grade_error"] == scores["grade_error"]
    assert "takes alpha" in refused("train", *options, "+recipe.alpha=1")


PLAIN_TASK = """
from dataclasses import replace

from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.tasks.base import TaskModule

class Module(TaskModule):
    def compute_loss(self, raw, targets):
        return self.loss(raw.float(), targets.labels)

class Scorer(ClassificationScorer):
    def __init__(self, *arguments, alpha=0):
        super().__init__(*arguments)
        self.alpha = alpha

    def scores(self, thresholds):
        scores = super().scores(thresholds)
        return replace(scores, summary={**scores.summary, "alpha": self.alpha})
"""


def test_a_module_needs_no_constructor_and_a_scorer_may_take_options_too(own, quick):
    own("plain_task", PLAIN_TASK)
    outcome = quick(
        "classification", "recipe.module=plain_task.Module", "recipe.scorer=plain_task.Scorer", "+recipe.alpha=1"
    )
    assert outcome.json("metrics.json")["test"]["alpha"] == 1


BRIGHTNESS_LOSS = """
from torch import nn

class Loss(nn.Module):
    takes_batch = True

    def forward(self, raw, batch):
        return 0 * raw.sum() + batch.images.mean()
"""


def test_a_loss_can_ask_for_the_whole_batch(own, quick, tiny):
    naming = own("brightness", BRIGHTNESS_LOSS, "_target_: brightness.Loss", "loss")
    [row] = logged(quick("classification", *naming).folder, "val/loss")
    images = [np.asarray(Image.open(path)) for path in tiny["classification"].glob("val/*/*")]
    assert float(row["val/loss"]) == pytest.approx(np.mean(images), abs=0.01)


NEAREST_MEAN = """
import torch
from cv_pipeline import ranks
from cv_pipeline.tasks.fitted import FittedModule

class Colours(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.register_buffer("sums", torch.zeros(num_classes, 4))

    def forward(self, images):
        return -torch.cdist(images.mean((2, 3)), self.sums[:, :3] / self.sums[:, 3:].clamp(min=1))

class Module(FittedModule):
    def fit_batch(self, batch):
        colours = ((batch.images - self.network.mean) / self.network.std).mean((2, 3))
        for labels, rows in ranks.gather((batch.targets.labels, torch.nn.functional.pad(colours, (0, 1), value=1))):
            self.network.encoder.sums.index_add_(0, labels, rows)
"""


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_task_can_be_fitted_without_gradients(own, tmp_path, run, devices):
    own("nearest", NEAREST_MEAN)
    rng = np.random.default_rng(0)
    for number in range(60):
        pixels = rng.integers(100, size=(16, 16, 3), dtype=np.uint8)
        pixels[..., number % 3] += 120
        save(tmp_path / "set" / "rgb"[number % 3] / f"{number}.png", pixels)
    options = "recipe.module=nearest.Module", "model.network={_target_:nearest.Colours}", "trainer.accelerator=cpu"
    outcome = run(
        "train", "data.root=set", *options, f"trainer.devices={devices}", "trainer.max_epochs=1", "budget=600"
    )
    assert outcome.json("metrics.json")["test"]["accuracy"] == 1 and logged(outcome.folder, "val/recall")


@pytest.mark.slow
def test_a_second_detector_is_one_file_and_one_yaml_file(own, run, refused, small):
    naming = own("centres", *example("An architecture"), "model")
    root, *options = small["detection"]
    more = "trainer.max_steps=250", "augment=none", "model.options.kernel=5", "loss.box_weight=4", "logger=none"
    outcome = run("train", root, *options, *naming, *more, "schedule.averaging=0", "model.width=32")
    config, weights = yaml.safe_load((outcome.folder / "config.yaml").read_text()), outcome.folder / "model.safetensors"
    assert config["loss"] == {"_target_": "centres.CentreLoss", "box_weight": 4}
    assert load_file(weights)["head.tower.0.weight"].shape[2] == 5 and b"centres" not in weights.read_bytes()

    assert "Name it again" in refused("evaluate", root, f"weights={weights}")
    exported = run("export", f"weights={weights}", *naming).folder / "model.onnx"
    first, second = (
        run("evaluate", root, "split=train", *model).json("metrics.json")["train"]["map_50"]
        for model in ([f"weights={weights}", *naming], [f"weights={exported}"])
    )
    assert first == pytest.approx(second, abs=0.002) and first > 0.4
    assert cv_pipeline.load(weights, network=sys.modules["centres"].CentreDetector).task == "detection"

    assert "DetectionLoss" in run("train", root, *naming, "loss=boxes", "--cfg", "job").out
    assert "kernal" in refused("train", root, *options, *naming, "model.options.kernal=1")
    assert "is for detection" in refused("train", *small["classification"], *naming)


@pytest.mark.slow
def test_the_same_two_files_inside_the_package_make_it_built_in(tmp_path, small):
    for folder in ("cv_pipeline", "conf"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    code, config = example("An architecture")
    config = config.replace("centres.CentreDetector", "centres")
    write(tmp_path / "cv_pipeline/nets/architectures/centres.py", code)
    write(tmp_path / "conf/model/centres.yaml", config.replace(" centres.", " cv_pipeline.nets.architectures.centres."))
    program = f"""
import cv_pipeline
run = cv_pipeline.train(None, *{small["detection"]}, "model=centres", "trainer.max_steps=2", run_dir="run")
assert len(cv_pipeline.load(run.weights).predict("{REPOSITORY}/tests/fixtures/images")) == 2
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    architecture = read_card(tmp_path / "run/model.safetensors").architecture
    assert (architecture.name, architecture.options) == ("centres", {"kernel": 3})
    with pytest.raises(cv_pipeline.InputError, match="centres, which this cv-pipeline lacks"):
        cv_pipeline.load(tmp_path / "run/model.safetensors")


def write_tipped_blocks(root):
    """A red block with a white spot, its tip, in one of its corners. The images are twice the network's size."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(80):
        (x, y), corner = rng.integers(4, 56, 2).tolist(), rng.integers(2, size=2)
        tip = (np.array([x + 6, y + 6]) + 24 * corner).tolist()
        pixels = rng.integers(60, size=(96, 96, 3), dtype=np.uint8)
        pixels[y : y + 36, x : x + 36, 0] = 220
        pixels[tip[1] - 4 : tip[1] + 4, tip[0] - 4 : tip[0] + 4] = 255
        images.append({"id": number, "file_name": save(root / f"{number}.png", pixels).name})
        annotations.append({"image_id": number, "category_id": 1, "bbox": [x, y, 36, 36], "tip": tip})
    del annotations[0]["tip"]
    write(root / "labels.json", {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]})
    return {f"{one['image_id']}.png": one["tip"] for one in annotations[1:]}


@pytest.mark.slow
def test_a_field_for_each_object_is_one_file_and_one_yaml_file(own, tmp_path, run, refused):
    naming, tips = own("tips", *example("A field for each object"), "experiment"), write_tipped_blocks(tmp_path / "set")
    options = "data.root=set", "model.pretrained=false", "model.width=32", "data.size=48", "logger=none"
    turned = "augment.transforms=[{_target_:albumentations.RandomRotate90,p:0.5}]"
    trained = run("train", *options, *naming, turned, "trainer.max_steps=200", "data.batch_size=8").folder
    exported = run("export", f"weights={trained / 'model.safetensors'}", *naming).folder / "model.onnx"
    outcome = run("predict", f"weights={exported}", "source=set", "save.csv=true", "save.coco=true")

    found = {line["image"]: line["boxes"][0]["tip"] for line in outcome.lines() if line["boxes"]}
    errors = [np.abs(np.subtract(found[name], tip)).max() for name, tip in tips.items() if name in found]
    # A tip that had not followed a flip or a turn would be learnt as the block's centre, 12 pixels away.
    assert len(errors) > 70 and np.median(errors) < 4
    name, tip = next(iter(found.items()))
    with (outcome.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert json.loads(next(row for row in csv.DictReader(file) if row["image"] == name)["tip"]) == tip
    assert outcome.json("coco_results.json")[0]["tip"] == tip
    assert cv_pipeline.load(exported).predict(f"set/{name}")[0].fields["tip"][0] == pytest.approx(tip, abs=0.02)

    assert "Name that in data.fields" in refused("train", *options, *naming, "data.fields=null")
    assert "no COCO box" in refused("train", *options, "data.fields={top:point}")
    assert "is no number" in refused("train", *options, "data.fields={tip:number}")
