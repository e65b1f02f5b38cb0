"""`make check-devices`: prove a machine on small generated data, with no network."""

import csv
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from cv_pipeline.api import Run, evaluate, export, train
from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import muted, say, table
from cv_pipeline.data.sources.synthetic import write_scenes
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.process import quiet_libraries, set_up_process
from cv_pipeline.training.checkpoint_file import CHECKPOINT

_IMAGES, _EPOCHS, _STOPPED_AT = (256, 63, 2), 4, 2
_RECIPE = (
    *("model.pretrained=false", "model.width=16", "data.size=32", "data.batch_size=32", "schedule.keep=score"),
    *("logger=csv", "report.inside=false", "trainer.enable_progress_bar=false", f"trainer.max_epochs={_EPOCHS}"),
)
_COMPILE_UNTIL_SECONDS = 210
_SAME_WEIGHTS = 0.005
"""Devices round differently, which may turn a tie."""
_SAME_RECIPE = 0.15
"""Of the first epoch's loss. Precision and BatchNorm's batches differ, so two runs are alike but not equal."""


class Stop(Callback):
    """Ends a run as a crash would, after its second epoch, and leaves its resumption alone."""

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.current_epoch == _STOPPED_AT and not trainer.ckpt_path:
            raise RunError("stopped on purpose")


class Failure(Exception):
    pass


def _column(run: Run, name: str) -> list[float]:
    with (run.folder / "logs/metrics.csv").open(encoding="utf-8") as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def _close(ours: float, theirs: float, tolerance: float) -> str:
    if not abs(ours - theirs) <= tolerance:
        raise Failure(f"{ours:.4f} against {theirs:.4f}")
    return "ok"


@dataclass
class TaskChecks:
    """Each check gives a cell of the table, or raises."""

    task: str
    folder: Path
    several: Sequence[str]
    """The overrides that choose all the devices."""

    @cached_property
    def root(self) -> Path:
        write_scenes(self.folder / "data", self.task, _IMAGES)
        return self.folder / "data"

    def _train(self, name: str, *options: str) -> Run:
        return train(self.root, *_RECIPE, *options, task=self.task, cache_dir=self.folder, run_dir=self.folder / name)

    @property
    def _alone(self) -> list[str]:
        return [*self.several, "trainer.devices=1"]

    @cached_property
    def _on_cpu(self) -> Run:
        return self._train("cpu", "trainer=cpu", "trainer.precision=32-true")

    @cached_property
    def _on_one(self) -> Run:
        return self._train("one", *self._alone)

    @cached_property
    def has_loss(self) -> bool:
        return TASKS[self.task].trains_layers

    def _curve(self, run: Run, split: str = "train") -> list[float]:
        """The loss or, where there is none, the validation score."""
        return _column(run, f"{split}/loss" if self.has_loss else f"val/{TASKS[self.task].scorer.headline}")

    def _learnt_alike(self, run: Run) -> str:
        ours, theirs = map(self._curve, (run, self._on_cpu))
        if self.has_loss and not ours[-1] < ours[0]:
            raise Failure(f"the loss went from {ours[0]:.4f} to {ours[-1]:.4f}")
        _close(ours[-1], theirs[-1], _SAME_RECIPE * theirs[0])
        return f"ok, {max(_column(run, 'train/images_per_second')):,.0f}/s"

    def _scores_alike(self, run: Run, weights: Path | None, name: str) -> str:
        headline = TASKS[self.task].scorer.headline
        places = {"weights": weights, "cache_dir": self.folder, "run_dir": self.folder / name}
        ours = evaluate(self.root, "split=val", "trainer=cpu", "report.inside=false", **places).metrics["val"][headline]
        return _close(ours, run.metrics["val"][headline], _SAME_WEIGHTS * max(1, abs(ours)))

    def one_device(self) -> str:
        return self._learnt_alike(self._on_one)

    def all_devices(self) -> str:
        run = self._train("all", *self.several)
        _close(self._curve(run, "val")[-1], theirs := self._curve(self._on_cpu, "val")[-1], 2 * _SAME_RECIPE * theirs)
        self._scores_alike(run, run.weights, "all reloaded")
        return self._learnt_alike(run)

    def reload_on_cpu(self) -> str:
        return self._scores_alike(self._on_one, self._on_one.weights, "reloaded")

    def resume(self) -> str:
        try:
            stop = "+trainer.callbacks=[{_target_:cv_pipeline.check_devices.Stop}]"
            self._train("resumed", *self._alone, stop)
        except RunError:
            if not (self.folder / "resumed" / CHECKPOINT).exists():
                raise
        ours, theirs = map(self._curve, (train(resume=self.folder / "resumed"), self._on_one))
        return _close(ours[len(theirs) - 1], theirs[-1], _SAME_RECIPE / 3 * theirs[-1])

    def export(self) -> str:
        assert self._on_one.weights is not None
        return self._scores_alike(
            self._on_one, export(self._on_one.weights, run_dir=self.folder / "export").weights, "onnx"
        )

    def cuda_graphs(self) -> str:
        if not (torch.cuda.is_available() and self.has_loss):
            return "not tried"
        return self._learnt_alike(self._train("graphed", *self._alone, "model.cuda_graphs=true"))

    def compile(self) -> str:
        return self._learnt_alike(self._train("compiled", *self._alone, "model.compile=true"))


def _cell(check: Callable[[], str], what: str, failures: list[str]) -> str:
    try:
        with muted():
            return check()
    except Exception as error:
        is_explained = isinstance(error, Failure | InputError | RunError)
        failures.append(f"{what}: {error if is_explained else repr(error)}")
        return "FAILED"


def main(overrides: Sequence[str]) -> int:
    """`overrides` choose the devices. The default is every GPU, or two CPU processes."""
    gpus, began = torch.cuda.device_count(), time.monotonic()
    several = overrides or (
        [f"trainer.devices={gpus}"] if gpus > 1 else ["trainer.devices=[0,0]"] if gpus else ["trainer=ddp_cpu"]
    )
    if not overrides and torch.backends.mps.is_available():
        several = ["trainer.accelerator=mps"]
    say(f"torch {torch.__version__}, with {' '.join(several)}. Each run is held to one in float32 on the CPU.")
    names = ["one_device", "all_devices", "reload_on_cpu", "resume", "export", "cuda_graphs", "compile"]
    rows, failures = [["", *(name.replace("_", " ") for name in names)]], list[str]()
    with tempfile.TemporaryDirectory() as folder:
        checks = [TaskChecks(task, Path(folder, task), several) for task in TASKS]
        for one in checks:
            rows.append(
                [one.task, *(_cell(getattr(one, name), f"{one.task}, {name}", failures) for name in names[:-1])]
            )
            say(f"Checked {one.task}.")
        # Last, since it is the slowest, and only for as long as the time allows.
        for one, row in zip(checks, rows[1:], strict=True):
            can_compile = one.has_loss and (gpus or shutil.which("c++"))
            has_time = time.monotonic() - began < _COMPILE_UNTIL_SECONDS
            row.append(
                _cell(one.compile, f"{one.task}, compile", failures) if can_compile and has_time else "not tried"
            )
    say("\n".join(["", table(rows), "", "N/s is training images a second.", *failures]))
    say(f"{len(failures)} failed, in {time.monotonic() - began:.0f} s.")
    return int(bool(failures))


if __name__ == "__main__":
    set_up_process()
    with quiet_libraries():
        sys.exit(main(sys.argv[1:]))
