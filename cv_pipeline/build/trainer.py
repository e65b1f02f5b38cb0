"""From the plan to the options of its Trainer and its loggers."""

from collections.abc import Callable
from typing import Any

from cv_pipeline.build.factories import built
from cv_pipeline.build.plan import Plan
from cv_pipeline.config.section import settled
from cv_pipeline.config.sections import Logger
from cv_pipeline.training.callbacks.checkpointing import Watcher
from cv_pipeline.training.callbacks.time_budget import Budget
from cv_pipeline.training.trainer import FitOptions


def fit_options(
    plan: Plan,
    started: float,
    estimate: Callable[[], tuple[float, float]],
    watcher: Watcher | None,
    after_first_save: Callable[[], None],
    *,
    keeps_early_model: bool,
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
        compile=config.model.compile is True,
        cuda_graphs=config.model.cuda_graphs,
        after_first_save=after_first_save,
        watcher=watcher,
        keeps_early_model=keeps_early_model,
    )


def logger_options(logger: Logger, group: str | None) -> dict[str, dict[str, Any]]:
    """Each destination's arguments. They are W&B's wherever its file was chosen, and else TensorBoard's."""
    destinations, options = logger.to or (), {name: one for name, one in logger.arguments.items() if one is not None}
    owner = "wandb" if "wandb" in destinations or "offline" in options else "tensorboard"
    options = {"group": group, **options} if owner == "wandb" else options
    return {name: options if name == owner else {} for name in destinations}
