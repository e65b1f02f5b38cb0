"""A run's dashboards. Every one gets the same things under the same names, and none can fail the run."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from cv_pipeline.console import say
from cv_pipeline.data.batch import Batch
from cv_pipeline.report.galleries import augmented_inputs, rules_of
from cv_pipeline.report.outcomes import Rules
from cv_pipeline.report.page import weakest_first
from cv_pipeline.report.pictures import LARGE, Photo
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.training.loggers.csv_logger import CsvLogger
from cv_pipeline.training.loggers.dashboard import Compared, Dashboard
from cv_pipeline.training.loggers.tensorboard_logger import TensorBoardDashboard
from cv_pipeline.training.loggers.wandb_logger import WandbDashboard

_IMAGES, _MOST_CURVES = 16, 30


def _worst_and_others(evaluation: Evaluation) -> list[Compared]:
    count, samples = len(evaluation.samples), evaluation.samples
    chosen = list(dict.fromkeys([*evaluation.worst(_IMAGES // 2), *range(0, count, -(-count // _IMAGES))]))[:_IMAGES]
    return [
        Compared(samples[i].name, Photo.of(evaluation.dataset.root, samples[i], LARGE).shrunk(), one, samples[i].target)
        for i, one in evaluation.shown(chosen).items()
    ]


class Dashboards(Logger):
    """Passes everything on to several loggers, and drops one that fails."""

    name = version = ""

    def __init__(self, folder: Path, headline: str) -> None:
        super().__init__()
        self.folder, self.headline = folder, headline
        self.loggers: dict[str, Logger] = {}
        self.step = 0

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    @contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"The {name} logger failed, and the run goes on without it: {error}")
            self.loggers.pop(name, None)

    def _tell_all(self, method: str, *arguments: Any) -> None:
        for name, logger in list(self.loggers.items()):
            with self._guarding(name):
                getattr(logger, method)(*arguments)

    def open(self, destinations: Mapping[str, Mapping[str, Any]], config: Mapping[str, Any], first_step: int) -> None:
        """Each destination comes with its arguments. A resumed run's logs go on from `first_step`."""
        self.step = first_step
        for name, options in destinations.items():
            with self._guarding(name):
                if name == "csv":
                    self.loggers[name] = CsvLogger(self.folder / "logs/metrics.csv", first_step)
                elif name == "tensorboard":
                    self.loggers[name] = TensorBoardDashboard(self.folder, config, self.headline, first_step, **options)
                elif "disabled" in (options.get("mode"), os.environ.get("WANDB_MODE")):
                    say("W&B is disabled, and gets nothing.")
                else:
                    self.loggers[name] = WandbDashboard(self.folder, config, **options)

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """`open` has given each dashboard the run's options."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.step = self.step if step is None else step
        # Lightning counts epochs from 0, and the console and the report from 1.
        epoch = {"epoch": metrics["epoch"] + 1} if "epoch" in metrics else {}
        self._tell_all("log_metrics", {**metrics, **epoch}, self.step)

    @property
    def shows_pictures(self) -> bool:
        return any(isinstance(logger, Dashboard) for logger in self.loggers.values())

    def _show(self, log: Callable[[Dashboard], None]) -> None:
        """A picture that fails does not cost a dashboard its curves."""
        for name, logger in self.loggers.items():
            try:
                if isinstance(logger, Dashboard):
                    log(logger)
            except Exception as error:
                say(f"Some results could not be logged to {name}: {error}")

    def log_batch(self, batch: Batch, classes: Sequence[str]) -> None:
        self._show(lambda one: one.log_pictures("Pictures/batch", list(augmented_inputs(batch, classes)), self.step))

    def log_previews(self, images: Sequence[Compared], rules: Rules, step: int) -> None:
        self._show(lambda one: one.log_predictions("Pictures/predictions", images, rules, step))

    def _log_split(self, split: str, evaluation: Evaluation, dashboard: Dashboard) -> None:
        scores, step = evaluation.scores, self.step
        rows = [[name, *values.values()] for name, values in evaluation.per_class().items()]
        dashboard.log_rows(f"{split}/per_class", ["class", *scores.per_class], rows, step)
        if points := evaluation.per_point():
            rows = [[name, *values.values()] for name, values in points.items()]
            dashboard.log_rows(f"{split}/per_point", ["point", *next(iter(points.values()))], rows, step)
        if weakest := [index for index in weakest_first(scores) if index in scores.curves][:_MOST_CURVES]:
            curves = {scores.classes[index]: scores.curves[index] for index in sorted(weakest)}
            dashboard.log_curves(f"{split}/precision_recall", curves, step)
        if scores.confusion is not None:
            dashboard.log_confusion(f"{split}/confusion", evaluation, step)
        dashboard.log_predictions(f"{split}/images", _worst_and_others(evaluation), rules_of(evaluation), step)

    def save(self) -> None:
        self._tell_all("save")

    def log_results(self, evaluations: Mapping[str, Evaluation], model_file: Path) -> None:
        """The kept model's scores, as `best/val/…` and `test/…`, apart from the curves of `val/…`."""
        prefixes = {"val": "best/val"}
        self.log_metrics(
            {
                f"{prefixes.get(split, split)}/{name}": value
                for split, one in evaluations.items()
                for name, value in (one.scores.summary | (one.verdicts.summary() if one.verdicts else {})).items()
            }
        )
        for split, evaluation in evaluations.items():
            self._show(partial(self._log_split, split, evaluation))
        self._show(lambda one: one.log_model(model_file))

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Lightning's own `finalize` comes when fitting ends, before there are results to log."""
        self._tell_all("finalize", "failed" if error_type else "success")
