"""From the plan to the options of its Trainer and its loggers."""

from collections.abc import Callable
from typing import Any

from cv_pipeline.build.factories import built
from cv_pipeline.build.plan import Plan
from cv_pipeline.config.section import AUTO, settled
from cv_pipeline.config.sections import Logger
from cv_pipeline.training.callbacks.checkpointing import Watcher
from cv_pipeline.training.callbacks.time_budget import Budget
from cv_pipeline.training.trainer import FitOptions


def fit_options(
    plan: Plan, started: float, estimate: Callable[[], tuple[float, float]], watcher: Watcher | None
) -> FitOptions:
    """`started` and `estimate` are as in `Budget`."""
    config, schedule = plan.config, plan.config.schedule
    return FitOptions(
        trainer={name: built(value) for name, value in config.trainer.to_values().items() if value is not None},
        devices=plan.devices,
        budget=None if config.budget is None else Budget(config.budget, started, estimate),
        averaging=settled(schedule.averaging),
        keep=schedule.keep,
        target_loss=schedule.target_loss,
        patience=schedule.patience,
        compile=None if config.model.compile == AUTO else config.model.compile,
        watcher=watcher,
    )


def logger_options(logger: Logger, group: str | None) -> tuple[list[str], dict[str, Any]]:
    """The destinations, and the arguments of the last."""
    destinations = list(logger.to or ())
    options = {name: value for name, value in logger.arguments.items() if value is not None}
    return destinations, ({"group": group} if destinations[-1:] == ["wandb"] else {}) | options
