"""A run's dashboards. Every logger gets the same metric names, and none can fail the run."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from cv_pipeline.console import say
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.training.wandb_logger import WandbDashboard

DESTINATIONS = ("csv", "tensorboard", "wandb")


class Dashboards(Logger):
    """Passes everything on to several loggers, and drops one that fails."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.loggers: dict[str, Logger] = {}
        self.step = 0

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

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

    def open(
        self, destinations: Sequence[str], options: Mapping[str, Any], config: Mapping[str, Any], group: str | None
    ) -> None:
        """`options` go to the last of `destinations`."""
        for name in destinations:
            own = dict(options) if name == destinations[-1] else {}
            with self._guarding(name):
                if name == "csv":
                    self.loggers[name] = CSVLogger(self.folder, name="logs", version="", **own)
                elif name == "tensorboard":
                    self.loggers[name] = TensorBoardLogger(
                        self.folder, name="logs", version="", default_hp_metric=False, **own
                    )
                else:
                    own["group"] = own.get("group") or group
                    self.loggers[name] = WandbDashboard(self.folder, config, **own)

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """The run's `config.yaml` holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.step = self.step if step is None else step
        self._tell_all("log_metrics", metrics, self.step)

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

    def close(self, status: str) -> None:
        """Lightning's own `finalize` comes when fitting ends, before there are results to log."""
        self._tell_all("finalize", status)


@contextmanager
def open_dashboards(
    folder: Path, destinations: Sequence[str], options: Mapping[str, Any], config: Mapping[str, Any], group: str | None
) -> Iterator[Dashboards]:
    dashboards, status = Dashboards(folder), "failed"
    try:
        dashboards.open(destinations, options, config, group)
        yield dashboards
        status = "success"
    finally:
        dashboards.close(status)
