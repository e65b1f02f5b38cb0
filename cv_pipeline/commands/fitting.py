"""The part of `train` that needs torch: fitting, then tuning on validation and scoring."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cv_pipeline import ranks
from cv_pipeline.commands import assemble
from cv_pipeline.commands.building import built
from cv_pipeline.commands.planning import Plan
from cv_pipeline.commands.reading import chosen_threshold
from cv_pipeline.commands.request import Request, Run, announce
from cv_pipeline.commands.results import save_config, show_scores
from cv_pipeline.commands.resuming import hold_to_same_data
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.data.summary import describe, write_description
from cv_pipeline.inference.model_file import read_weights, save_model
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.inference.torch_backend import TorchBackend
from cv_pipeline.report.page import Training, write_report
from cv_pipeline.scoring.evaluation import Evaluation, gather, write_results
from cv_pipeline.targets import Threshold
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.training.keeping import Watcher
from cv_pipeline.training.loggers import DESTINATIONS, Dashboards
from cv_pipeline.training.pacing import Budget
from cv_pipeline.training.trainer import Fit, FitOptions

_REPORT_SECONDS = 2.0
_REPORT_PREDICTIONS = 24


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


def _closing_seconds(module: TaskModule, data: PreparedData) -> float:
    """Time the real scoring path on a few images, and scale it to the last validation and the final scores."""
    predictor, pack = Predictor(module.card, TorchBackend(module.network, module.device)), data.packs["val"]
    samples = pack.samples[: max(1, min(predictor.batch_size, len(pack) // 8))]
    # The first pass is slowed by setting up kernels.
    for _ in range(2):
        began = time.monotonic()
        gather(module.new_scorer(), samples, partial(predictor.on_pack, pack))
    images = 2 * len(pack) + len(data.packs.get("test", ())) + _REPORT_PREDICTIONS
    return (time.monotonic() - began) / len(samples) * images + _REPORT_SECONDS


def _tune_and_score(
    module: TaskModule,
    data: PreparedData,
    splits: tuple[str, ...],
    path: Path,
    device: torch.device,
    threshold: Threshold,
) -> dict[str, Evaluation]:
    """Fit the best model's thresholds and temperature to validation, store them, and only then look at test."""
    module.network.load_state_dict(read_weights(path))
    card, backend = module.card, TorchBackend(module.network, device)
    evaluations = {}
    for split in splits:
        if pack := data.packs.get(split):
            predict = partial(Predictor(card, backend).on_pack, pack)
            scorer = gather(module.new_scorer(), pack.samples, predict)
            if split == "val":
                decoding = scorer.tune(card.decoding).at_threshold(threshold)
                card, backend.network.decoding = replace(card, decoding=decoding), decoding
                save_model(path, card, module.network.state_dict())
            thresholds = card.decoding.class_thresholds(len(card.classes))
            evaluations[split] = Evaluation(data.dataset, split, scorer.scores(thresholds), predict, thresholds)
    return evaluations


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
    closing = partial(_closing_seconds, module, data)
    options = FitOptions(
        trainer=_trainer_options(settings),
        devices=plan.devices,
        budget=Budget(settings.number("budget"), request.started, closing) if settings.is_set("budget") else None,
        averaging=settings.number("schedule.averaging", 0, 1),
        keep_by_loss=settings.choice("schedule.keep", ("score", "loss")) == "loss",
        target_loss=settings.number("schedule.target_loss") if settings.is_set("schedule.target_loss") else None,
        patience=settings.integer("schedule.patience", 1) if settings.is_set("schedule.patience") else None,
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
        evaluations = _tune_and_score(
            module, data, splits, path, fit.trainer.strategy.root_device, chosen_threshold(settings)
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
