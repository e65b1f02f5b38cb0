"""The part of `train` that needs torch: fitting, then tuning on validation and scoring."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cv_pipeline.commands import assemble
from cv_pipeline.commands.building import built
from cv_pipeline.commands.reading import chosen_threshold
from cv_pipeline.commands.request import Request, Run, announce
from cv_pipeline.commands.results import save_config, show_scores
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.data.summary import describe, write_description
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import read_weights, save_model
from cv_pipeline.inference.predictor import Predictor, Threshold
from cv_pipeline.inference.torch_backend import TorchBackend, choose_device
from cv_pipeline.report.page import Training, write_report
from cv_pipeline.scoring.evaluation import Evaluation, gather, write_results
from cv_pipeline.tasks import TaskModule
from cv_pipeline.training.loggers import DESTINATIONS, open_dashboards
from cv_pipeline.training.pacing import Budget
from cv_pipeline.training.trainer import fit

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


def _logger_options(settings: Settings) -> tuple[list[str], dict[str, Any]]:
    destinations = settings.texts("logger.to") or []
    if not set(destinations) <= set(DESTINATIONS):
        raise settings.refuse("logger.to", f"a list of any of: {', '.join(DESTINATIONS)}")
    return destinations, {
        name: value for name, value in settings["logger"].items() if name != "to" and value is not None
    }


def _closing_seconds(module: TaskModule, data: PreparedData) -> float:
    """Time the real scoring path on a few images, and scale it to the last validation and the final scores."""
    predictor, pack = Predictor(module.card, TorchBackend(module.network, module.device)), data.packs["val"]
    samples = pack.samples[: max(1, min(predictor.batch_size, len(pack) // 8))]
    # The first pass is slowed by setting up kernels.
    for _ in range(2):
        began = time.monotonic()
        gather(module.card.task, module.card.classes, samples, partial(predictor.on_pack, pack), module.scoring)
    images = 2 * len(pack) + len(data.packs.get("test", ())) + _REPORT_PREDICTIONS
    return (time.monotonic() - began) / len(samples) * images + _REPORT_SECONDS


def _tune_and_score(
    module: TaskModule, data: PreparedData, path: Path, device: torch.device, threshold: Threshold
) -> dict[str, Evaluation]:
    """Fit the best model's thresholds and temperature to validation, store them, and only then look at test."""
    module.network.load_state_dict(read_weights(path))
    card, backend = module.card, TorchBackend(module.network, device)
    evaluations = {}
    for split in ("val", "test"):
        if pack := data.packs.get(split):
            predict = partial(Predictor(card, backend).on_pack, pack)
            scorer = gather(card.task, card.classes, pack.samples, predict, module.scoring)
            if split == "val":
                decoding = scorer.tune(card.decoding).at_threshold(threshold)
                card, backend.network.decoding = replace(card, decoding=decoding), decoding
                save_model(path, card, module.network.state_dict())
            thresholds = card.decoding.class_thresholds(len(card.classes))
            evaluations[split] = Evaluation(data.dataset, split, scorer.scores(thresholds), predict, thresholds)
    return evaluations


def fit_and_score(
    request: Request,
    settings: Settings,
    data: PreparedData,
    options: DataOptions,
    source: ModelCard | None,
    folder: Path,
) -> Run:
    trainer_options, path = _trainer_options(settings), folder / "model.safetensors"
    device, averaging = choose_device(trainer_options["accelerator"]), settings.number("schedule.averaging", 0, 1)
    data_module, module = assemble.data_module(settings, data), assemble.task_module(settings, data, options, source)
    budget = None
    if settings.is_set("budget"):
        budget = Budget(settings.number("budget"), request.started, partial(_closing_seconds, module, data))

    start = "fine-tuned" if source else "pretrained" if module.card.starting_weights else "from random weights"
    length = (
        f"{settings['trainer.max_epochs']} epochs"
        if settings["trainer.max_epochs"] > 0
        else f"{budget.seconds:g} s in all"
        if budget
        else f"{settings['trainer.max_steps']} steps"
    )
    parameters = sum(parameter.numel() for parameter in module.network.parameters())
    say(
        f"Model: {module.card.architecture.encoder}, {start}, {parameters:,} parameters; {length}, "
        f"batches of {data_module.draws.batch_size}, on {device}"
    )

    destinations, logger_options = _logger_options(settings)
    config = save_config(settings, folder)
    write_description(data.dataset, folder)
    with open_dashboards(folder, destinations, logger_options, settings.values, request.group) as dashboards:
        fitted = fit(
            module,
            data_module,
            folder=folder,
            options=trainer_options,
            logger=dashboards,
            budget=budget,
            averaging=averaging,
        )
        evaluations = _tune_and_score(module, data, path, device, chosen_threshold(settings))
        metrics = write_results(evaluations, folder)
        say(f"Kept epoch {fitted.best_epoch} of {len(fitted.epochs)}, the best on validation.")
        show_scores(evaluations)
        training = Training(fitted.epochs, fitted.best_epoch, data_module.first_batch())
        write_report(folder, evaluations, config=config, card=module.card, packs=data.packs, training=training)
        dashboards.log_results(evaluations, path)
    announce(folder, "model.safetensors", "metrics.json", "report.html")
    return Run(folder, metrics, describe(data.dataset), path)
