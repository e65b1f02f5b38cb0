"""The part of `train` that needs torch: fitting, then tuning on validation and scoring."""

from functools import partial
from pathlib import Path
from typing import Any

from cv_pipeline import ranks
from cv_pipeline.commands import assemble
from cv_pipeline.commands.building import built
from cv_pipeline.commands.planning import Plan
from cv_pipeline.commands.reading import chosen_threshold
from cv_pipeline.commands.request import Request, Run, announce
from cv_pipeline.commands.results import save_config, show_scores
from cv_pipeline.commands.resuming import hold_to_same_data
from cv_pipeline.commands.scoring import scorer_maker
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.summary import describe, write_description
from cv_pipeline.report.page import Training, write_report
from cv_pipeline.scoring.evaluation import write_results
from cv_pipeline.training.closing import closing_seconds, tune_and_score
from cv_pipeline.training.keeping import Watcher
from cv_pipeline.training.loggers import DESTINATIONS, Dashboards
from cv_pipeline.training.pacing import Budget
from cv_pipeline.training.trainer import Fit, FitOptions


def _trainer_options(settings: Settings) -> dict[str, Any]:
    settings.integer("trainer.max_epochs", -1)
    if settings["trainer.max_epochs"] == 0 or (
        settings["trainer.max_epochs"] == -1 and not any(map(settings.is_set, ("budget", "trainer.max_steps")))
    ):
        raise settings.refuse("trainer.max_epochs", "a whole number from 1 up, or a budget")
    if settings["trainer.check_val_every_n_epoch"] != "auto":
        settings.integer("trainer.check_val_every_n_epoch", 1)
    return {name: built(value) for name, value in settings["trainer"].items() if value is not None}


def _logger_options(settings: Settings, group: str | None) -> tuple[list[str], dict[str, Any]]:
    destinations = settings.texts("logger.to") or []
    if not set(destinations) <= set(DESTINATIONS):
        raise settings.refuse("logger.to", f"a list of any of: {', '.join(DESTINATIONS)}")
    options = {name: value for name, value in settings["logger"].items() if name != "to" and value is not None}
    return destinations, ({"group": group} if destinations[-1:] == ["wandb"] else {}) | options


def _announce_model(fit: Fit, settings: Settings, fine_tuned: bool) -> None:
    card = fit.module.card
    start = "fine-tuned" if fine_tuned else "pretrained" if card.starting_weights else "from random weights"
    parameters = sum(parameter.numel() for parameter in fit.module.network.parameters())
    limits = {
        "epochs": settings["trainer.max_epochs"],
        "steps": settings["trainer.max_steps"],
        "s in all": settings["budget"],
    }
    length = " or ".join(f"{limit:g} {unit}" for unit, limit in limits.items() if limit and limit > 0)
    devices = f"{ranks.count()} × {fit.device}" if ranks.count() > 1 else fit.device
    say(
        f"Model: {card.architecture.encoder}, {start}, {parameters:,} parameters; {length}, "
        f"batches of {fit.data.draws.batch_size}, on {devices}"
    )
    if fit.checkpoint:
        say(f"Resuming after epoch {fit.checkpoint['epoch'] + 1}.")


def fit_and_score(request: Request, plan: Plan, folder: Path, watcher: Watcher | None = None) -> Run:
    """Every rank fits, and the first goes on to score. A sweep's trial has a `watcher`, and leaves test alone."""
    settings, data, path = plan.settings, plan.data, folder / "model.safetensors"
    data_module = assemble.data_module(settings, data)
    module = assemble.task_module(settings, data, plan.options, plan.source)
    new_scorer = scorer_maker(settings, data.dataset, data.dataset.classes)
    closing = partial(closing_seconds, module, data, new_scorer)
    options = FitOptions(
        trainer=_trainer_options(settings),
        devices=plan.devices,
        budget=Budget(settings.number("budget"), request.started, closing) if settings.is_set("budget") else None,
        averaging=settings.number("schedule.averaging", 0, 1),
        keep_by_loss=settings.choice("schedule.keep", ("score", "loss")) == "loss",
        target_loss=settings.number("schedule.target_loss") if settings.is_set("schedule.target_loss") else None,
        patience=settings.integer("schedule.patience", 1) if settings.is_set("schedule.patience") else None,
        compile=settings.flag("model.compile") if settings.is_set("model.compile") else None,
        watcher=watcher,
    )
    destinations, logger_options = _logger_options(settings, request.group)
    dashboards, inside = Dashboards(folder), settings.flag("report.inside")
    fit = Fit(module, data_module, folder, dashboards, options)
    hold_to_same_data(folder, data.dataset)
    _announce_model(fit, settings, plan.source is not None)
    if not ranks.is_first():
        fit.run()
        return Run(folder)

    config = save_config(settings, folder)
    write_description(data.dataset, folder)
    with dashboards:
        dashboards.open(destinations, logger_options, settings.values, fit.steps_done)
        fit.run()
        splits = ("val",) if watcher else ("val", "test")
        evaluations = tune_and_score(
            module, data, new_scorer, splits, path, fit.trainer.strategy.root_device, chosen_threshold(settings)
        )
        metrics = write_results(evaluations, folder)
        say(f"Kept epoch {fit.best.epoch} of {len(fit.history.epochs)}, the best by {fit.best.metric}.")
        show_scores(evaluations)
        training = Training(fit.history.epochs, fit.best.epoch, data_module.first_batch())
        network = module.network.eval() if inside else None
        packs = {split: pack for split, pack in data.packs.items() if split in ("train", *splits)}
        write_report(
            folder, evaluations, config=config, card=module.card, packs=packs, training=training, network=network
        )
        dashboards.log_results(evaluations, path)
    announce(folder, "model.safetensors", "metrics.json", "report.html")
    return Run(folder, metrics, describe(data.dataset), path)
