"""Shared runs and data. Tests drive the real command line, in this process unless the process is the point."""

import itertools
import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from cv_pipeline import catalogue, cli
from cv_pipeline.data.sources.synthetic import write_scenes
from tests.browser import chromium

os.environ["HF_HUB_OFFLINE"] = "1"

TASKS = ("classification", "detection", "segmentation")
EPOCHS = {"classification": 8, "detection": 12, "segmentation": 14, "multilabel": 8, "regression": 9}
EPOCHS |= {"instance_segmentation": 8, "keypoints": 6, "rotated_detection": 6, "anomaly": 1}
"""About half of what `train` takes by default."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model go to one process, so that it is trained once."""
    for item in items:
        for fixture in {"trained", "tiled"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str
    folder: Path

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def lines(self):
        return [json.loads(line) for line in (self.folder / "predictions.jsonl").read_text().splitlines()]


class Trained(NamedTuple):
    root: Path
    folder: Path

    @property
    def weights(self):
        return self.folder / "model.safetensors"

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keeps runs, the built-in data and every cache out of the checkout and the user's home."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HF_HOME"):
            patch.setenv(name, str(folder))
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("PYTHONPATH", str(Path(cli.__file__).parent.parent), prepend=os.pathsep)
        yield folder


@pytest.fixture
def run(capsys, tmp_path_factory):
    parent, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def run(verb, *overrides, status=0):
        folder = parent / str(next(numbers))
        capsys.readouterr()
        place = [] if any(str(one).startswith("resume=") for one in overrides) else [f"run_dir={folder}"]
        outcome = Outcome(cli.main([verb, *place, *map(str, overrides)]), *capsys.readouterr(), folder)
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(run):
    """Runs a command that must end with status 2 and one line, and returns that line."""

    def refused(verb, *overrides):
        outcome = run(verb, *overrides, status=2)
        assert len(outcome.err.splitlines()) == 1, outcome.err
        return outcome.err

    return refused


@pytest.fixture(scope="session")
def tiny(home):
    """A few scenes for each task. Tests that change files copy them first."""
    for task in EPOCHS:
        write_scenes(home / "tiny" / task, task, (36, 18, 18), seed=1)
    return {task: home / "tiny" / task for task in EPOCHS}


@pytest.fixture(scope="session")
def small(tiny):
    """For each task, the options of a narrow network on the tiny data. On the CPU, where results repeat exactly."""
    return {
        task: (
            f"data.root={root}",
            "model.pretrained=false",
            "model.width=16",
            "trainer.accelerator=cpu",
            *[f"task={task}"] * bool(catalogue.TASKS[task].fields or task == "anomaly"),
        )
        for task, root in tiny.items()
    }


@pytest.fixture
def quick(run, small):
    """Trains for two steps."""

    def quick(task, *overrides, status=0):
        return run("train", *small[task], "trainer.max_steps=2", *overrides, status=status)

    return quick


@pytest.fixture(scope="session")
def trained(home):
    """Each task's run on its built-in data, made when first asked for."""
    runs = {}

    def trained(task):
        if task not in runs:
            folder = home / "trained" / task
            options = [f"task={task}", f"trainer.max_epochs={EPOCHS[task]}", f"run_dir={folder}", f"cache_dir={home}"]
            assert cli.main(["train", *options]) == 0
            runs[task] = Trained(home / "data" / f"shapes-{task}", folder)
        return runs[task]

    return trained


@pytest.fixture(params=TASKS)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
