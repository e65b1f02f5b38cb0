"""A run's dashboards. Every logger gets the same metric names, and none can fail the run."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger

from cv_pipeline.console import say
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.training.loggers.csv_logger import CsvLogger
from cv_pipeline.training.loggers.wandb_logger import WandbDashboard


class Dashboards(Logger):
    """Passes everything on to several loggers, and drops one that fails."""

    name = version = ""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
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
                    own = {**options, "default_hp_metric": False, "purge_step": first_step}
                    self.loggers[name] = TensorBoardLogger(self.folder, name="logs", version="", **own)
                elif "disabled" in (options.get("mode"), os.environ.get("WANDB_MODE")):
                    say("W&B is disabled, and gets nothing.")
                else:
                    self.loggers[name] = WandbDashboard(self.folder, config, **options)

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """The run's `config.yaml` holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.step = self.step if step is None else step
        self._tell_all("log_metrics", metrics, self.step)
        if isinstance(board := self.loggers.get("tensorboard"), TensorBoardLogger):
            # It would hold events back for minutes, and lose them to a kill.
            with self._guarding("tensorboard"):
                board.experiment.flush()

    def save(self) -> None:
        self._tell_all("save")

    def log_results(self, evaluations: Mapping[str, Evaluation], model_file: Path) -> None:
        """The kept model's scores, as `best/val/…` and `test/…`, apart from the curves of `val/…`."""
        prefixes = {"val": "best/val"}
        self.log_metrics(
            {
                f"{prefixes.get(split, split)}/{name}": value
                for split, one in evaluations.items()
                for name, value in one.scores.summary.items()
            }
        )
        if isinstance(wandb := self.loggers.get("wandb"), WandbDashboard):
            try:
                wandb.log_results(evaluations, model_file)
            except Exception as error:
                say(f"The results could not be logged to W&B: {error}")

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Lightning's own `finalize` comes when fitting ends, before there are results to log."""
        self._tell_all("finalize", "failed" if error_type else "success")
