"""The part of `train` that needs torch: fitting, then tuning on validation and scoring."""

import time
from functools import partial
from pathlib import Path

from cv_pipeline import ranks
from cv_pipeline.build.modules import assemble
from cv_pipeline.build.network import starting_network
from cv_pipeline.build.next_step import after_training
from cv_pipeline.build.plan import Plan
from cv_pipeline.build.predictor import own_code
from cv_pipeline.build.scoring import scorer_maker
from cv_pipeline.build.trainer import fit_options, logger_options
from cv_pipeline.config.request import Request, save_config
from cv_pipeline.config.section import AUTO, settled
from cv_pipeline.config.sections import Config
from cv_pipeline.console import muted, say
from cv_pipeline.data.dataset.summary import describe, write_description
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.files import write_json
from cv_pipeline.inference.backends.torch_backend import TorchBackend
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.launch.resuming import hold_to_same_data
from cv_pipeline.launch.run_folder import TIME_FILE, Run, announce
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.report.page import Audit, Training, write_report
from cv_pipeline.scoring.results import show_scores, write_results
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.training.callbacks.checkpointing import Watcher
from cv_pipeline.training.final_evaluation import final_evaluation_seconds, tune_and_score
from cv_pipeline.training.label_audit import TrainingImages, audit_labels, is_judged_by_model, is_probed
from cv_pipeline.training.loggers.dashboards import Dashboards
from cv_pipeline.training.saved_model import SavedModel
from cv_pipeline.training.trainer import Fit

_LEAST_BUDGET_FOR_AUDIT = 120


def audits_labels(config: Config) -> bool:
    """A short budget is all needed for training."""
    if config.report.training_labels != AUTO:
        return config.report.training_labels
    return not config.trainer.counts_steps and (config.budget is None or config.budget >= _LEAST_BUDGET_FOR_AUDIT)


def _announce_model(fit: Fit, config: Config, fine_tuned: bool) -> None:
    card = fit.module.card
    start = "fine-tuned" if fine_tuned else "pretrained" if card.starting_weights else "from random weights"
    parameters = sum(parameter.numel() for parameter in fit.module.network.parameters())
    limits = {
        "epochs": settled(config.trainer.max_epochs),
        "steps": config.trainer.max_steps,
        "s in all": config.budget,
    }
    length = " or ".join(
        f"{limit:g} {unit.removesuffix('s') if limit == 1 else unit}"
        for unit, limit in limits.items()
        if limit and limit > 0
    )
    devices = f"{ranks.count()} × {fit.device}" if ranks.count() > 1 else fit.device
    say(
        f"Model: {card.architecture.encoder}, {start}, {parameters:,} parameters; {length}, "
        f"batches of {fit.data.sampler.batch_size}, on {devices}"
    )
    if fit.checkpoint:
        say(f"Resuming after epoch {fit.checkpoint['epoch'] + 1}.")


def _audit(plan: Plan, fit: Fit, model: SavedModel, validation: Scores) -> Audit:
    dataset, card, device = plan.data.dataset, fit.module.card, fit.trainer.strategy.root_device
    pack = open_pack(dataset.root, dataset.splits["train"], card.resize, plan.options.cache_dir, exact=False)

    def seen_by(card: ModelCard, network: Network) -> TrainingImages:
        return TrainingImages(pack, fit.data.frozen, Predictor(card, TorchBackend(network, device)))

    def untrained() -> Network:
        with muted(), borrowed_generator(plan.config.seed):
            return starting_network(plan)[1]

    new_scorer = scorer_maker(plan.config, dataset, dataset.classes, quick=not dataset.kind.spatial)
    early = seen_by(*fit.early.restored(card, model.network())) if 0 < fit.early.epoch < fit.best.epoch else None
    probed = untrained if is_probed(card, fit.module.network) else None
    return audit_labels(dataset, seen_by(card, model.network()), early, probed, new_scorer, validation)


def fit_and_score(request: Request, plan: Plan, folder: Path, watcher: Watcher | None = None) -> Run:
    """Every rank fits, and the first goes on to score. A sweep's trial has a `watcher`, and leaves test alone."""
    config, data, path = plan.config, plan.data, folder / "model.safetensors"
    module, data_module = assemble(plan)
    new_scorer = scorer_maker(config, data.dataset, data.dataset.classes)
    dashboards = Dashboards(folder, module.val_metrics.headline)
    model = SavedModel(path, module, own_code(config.model), data.packs["val"])
    with_audit = audits_labels(config) and not watcher
    estimate = partial(final_evaluation_seconds, module, data, new_scorer, with_audit=with_audit)
    keeps_early_model = with_audit and is_judged_by_model(module.card, module.network)
    options = fit_options(plan, request.started, estimate, watcher, model.verify, keeps_early_model=keeps_early_model)
    fit = Fit(module, data_module, folder, dashboards, options)
    hold_to_same_data(folder, data.dataset)
    _announce_model(fit, config, plan.source is not None)
    if not ranks.is_first():
        fit.run()
        return Run(folder)

    saved = save_config(config, folder)
    write_description(data.dataset, folder)
    with dashboards:
        dashboards.open(logger_options(config.logger, request.group), config.to_values(), fit.steps_done)
        batch = data_module.first_batch()
        dashboards.log_batch(batch, module.card.classes)
        fit.run()
        splits = ("val",) if watcher else ("val", "test")
        evaluations = tune_and_score(
            module, data, new_scorer, splits, model, fit.trainer.strategy.root_device, config.threshold
        )
        audit = _audit(plan, fit, model, evaluations["val"].scores) if with_audit else None
        metrics = write_results(evaluations, folder, audit.evaluation if audit else None)
        why = f"{'the best' if fit.best.labels is None else 'the last within noise of the best'} by {fit.best.metric}"
        if isinstance(module, TaskModule) or len(fit.history.epochs) > 1:
            say(f"Kept epoch {fit.best.epoch} of {len(fit.history.epochs)}, {why}.")
        show_scores(evaluations)
        for first, second, share in audit.pairs if audit else ():
            say(
                f"{first} and {second} are hard to tell apart: "
                f"{share:.0%} of their training {data.dataset.kind.unit} are taken for the other."
            )
        training = Training(fit.history.epochs, fit.best.epoch, why, batch)
        write_report(
            folder,
            evaluations,
            config=saved,
            card=module.card,
            next_step=after_training(request, plan, training, list(evaluations.values())[-1], folder),
            training=training,
            audit=audit,
            network=model.network() if config.report.inside else None,
        )
        dashboards.log_results(evaluations, path)
    write_json(
        folder / TIME_FILE, {"seconds": round(time.monotonic() - request.started, 1), "resumed": bool(fit.checkpoint)}
    )
    announce(folder, "model.safetensors", "metrics.json", "verdicts.csv", "suspects.csv", "report.html")
    return Run(folder, metrics, describe(data.dataset), path)
