"""Building the Trainer and running it."""

import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from cv_pipeline.data.module import PackDataModule
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.inference.torch_backend import choose_device
from cv_pipeline.tasks import TaskModule
from cv_pipeline.training.averaging import WeightAverage
from cv_pipeline.training.keeping import BestModel, FiniteLoss, LastCheckpoint
from cv_pipeline.training.pacing import Budget, Pacing
from cv_pipeline.training.progress import History, Progress

_VALIDATION_COST = 3.5
"""Epochs between validations for each unit of val/train size: a forward pass is a third of a step, and validation
gets a tenth of the time."""


@dataclass(frozen=True)
class Fitted:
    epochs: list[dict[str, float]]
    """Each epoch's logged metrics."""
    best_epoch: int


def _precision(device: torch.device) -> str:
    # On CPUs, even those with bfloat16 instructions, mixed precision slows depthwise convolutions down.
    if device.type != "cuda":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def fit(
    module: TaskModule,
    data: PackDataModule,
    *,
    folder: Path,
    options: Mapping[str, Any],
    logger: Logger,
    budget: Budget | None,
    averaging: float,
) -> Fitted:
    """Train, leaving the best model in `folder`. `options` are the Trainer's own, where some may be "auto"."""
    options = dict(options)
    device = choose_device(options["accelerator"])
    if options["precision"] == "auto":
        options["precision"] = _precision(device)
    every = options.pop("check_val_every_n_epoch")
    packs = data.data.packs
    spacing = max(1, round(_VALIDATION_COST * len(packs["val"]) / len(packs["train"])))
    best, history = (
        BestModel(folder / "model.safetensors", f"val/{module.scorer.headline}"),
        History(data.draws.batch_size),
    )
    callbacks: list[Callback] = [
        Pacing(spacing if every == "auto" else every, thin_out=every == "auto", budget=budget),
        FiniteLoss(),
        best,
        # After `best`, which must save the averaged weights before they are swapped out again.
        *([WeightAverage(averaging)] if averaging else []),
        history,
        *([Progress(module.scorer.headline)] if options.pop("enable_progress_bar") else []),
        *([LastCheckpoint(folder / "checkpoints/last.ckpt")] if options.pop("enable_checkpointing") else []),
        *options.pop("callbacks", []),
    ]
    try:
        trainer = Trainer(
            **options,
            callbacks=callbacks,
            logger=logger,
            default_root_dir=folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            plugins=[LightningEnvironment()],
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer.* options: {error}") from None
    if trainer.world_size > 1:
        raise InputError("Training runs on one device. Use trainer.devices=1, or trainer.devices=[N] to choose a GPU.")
    _run(trainer, module, data)
    return Fitted(history.epochs, best.epoch)


def _run(trainer: Trainer, module: TaskModule, data: PackDataModule) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module, datamodule=data)
    except SystemExit:
        # Lightning answers Ctrl-C with status 1 and SIGTERM with 0, and leaves Ctrl-C switched off.
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise KeyboardInterrupt from None
    except torch.OutOfMemoryError:
        raise RunError("The GPU ran out of memory. Lower data.batch_size or data.size.") from None
    finally:
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
