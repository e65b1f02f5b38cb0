"""Building the Trainer and running it."""

import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer

from cv_pipeline import ranks
from cv_pipeline.data.loading.datamodule import PackDataModule
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.inference.backends.torch_backend import choose_device
from cv_pipeline.nets.hardware import cpu_instructions, memory_format
from cv_pipeline.tasks.base import TaskModule
from cv_pipeline.tasks.fitted import FittedModule
from cv_pipeline.training.callbacks.checkpointing import BestModel, LastCheckpoint, Watcher
from cv_pipeline.training.callbacks.cpu_training import CpuTraining
from cv_pipeline.training.callbacks.cuda_graphs import CudaGraphs
from cv_pipeline.training.callbacks.early_model import EarlyModel
from cv_pipeline.training.callbacks.ema import EMA
from cv_pipeline.training.callbacks.previews import Previews
from cv_pipeline.training.callbacks.progress import History, Progress
from cv_pipeline.training.callbacks.seeding import SeedEachEpoch
from cv_pipeline.training.callbacks.stopping import StopAtLoss, StopOnDivergence
from cv_pipeline.training.callbacks.time_budget import Budget, TimeBudget
from cv_pipeline.training.callbacks.validation_schedule import ValidationSchedule
from cv_pipeline.training.checkpoint_file import CHECKPOINT, CheckpointFiles, read_checkpoint
from cv_pipeline.training.distributed import placement
from cv_pipeline.training.loggers.dashboards import Dashboards

_VALIDATION_COST = 3.5
"""Epochs between validations for each unit of val/train size: a forward pass is a third of a step, and validation
gets a tenth of the time."""


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    trainer: Mapping[str, Any]
    """The Trainer's own arguments, where some may be "auto"."""
    devices: Sequence[int]
    budget: Budget | None
    averaging: float
    keep: Literal["auto", "score", "loss"]
    patience: int | None
    target_loss: float | None
    compile: bool
    cuda_graphs: bool
    """Where the device and the Trainer's arguments allow them."""
    after_first_save: Callable[[], None]
    watcher: Watcher | None
    keeps_early_model: bool


def _precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _is_one_plain_step(arguments: Mapping[str, Any]) -> bool:
    """Whether Lightning has nothing to do between the backward pass and the update."""
    is_scaled = arguments.get("precision") in (16, "16", "16-mixed")
    is_changed = arguments.get("gradient_clip_val") or arguments.get("accumulate_grad_batches", 1) > 1
    return ranks.count() == 1 and not (is_scaled or is_changed or arguments.get("detect_anomaly"))


class _KeepSignals(Callback):
    """Lightning's SIGTERM handler exits with status 0, and under DDP it broadcasts, which can deadlock."""

    def __init__(self) -> None:
        self.handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_train_start(self, *_: Any) -> None:
        self.restore()

    def restore(self) -> None:
        for number, handler in self.handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


class Fit:
    """A Trainer that leaves the best model in `folder`, and goes on from the checkpoint there if it finds one."""

    def __init__(
        self, module: FittedModule, data: PackDataModule, folder: Path, logger: Dashboards, options: FitOptions
    ) -> None:
        self.module, self.data, self.folder = module, data, folder
        arguments = dict(options.trainer)
        self.device = choose_device(arguments["accelerator"])
        self.checkpoint = read_checkpoint(folder, module.network)
        headline, packs = module.val_metrics.headline, data.data.packs
        self.best = BestModel(
            folder / "model.safetensors",
            "val/loss" if options.keep == "loss" else f"val/{headline}",
            -1 if options.keep == "loss" or module.val_metrics.lower_is_better else 1,
            options.patience,
            options.watcher,
            sum(len(one.target.counts()) or 1 for one in packs["val"].samples) if options.keep == "auto" else None,
            options.after_first_save,
        )
        self.history, self.early, self.signals = History(data.sampler.batch_size), EarlyModel(), _KeepSignals()
        every = arguments.pop("check_val_every_n_epoch")
        spacing = max(1, round(_VALIDATION_COST * packs["val"].inputs_per_epoch / packs["train"].inputs_per_epoch))
        clock, learns = TimeBudget(options.budget) if options.budget else None, isinstance(module, TaskModule)
        callbacks: list[Callback] = [
            self.signals,
            SeedEachEpoch(data.sampler.shuffle_seed or 0),
            # Before `ValidationSchedule`, which validates when a run is about to stop.
            *([] if options.target_loss is None else [StopAtLoss(options.target_loss)]),
            *([clock] if clock else []),
            ValidationSchedule(spacing if every == "auto" else every, thin_out=every == "auto", clock=clock),
            *([StopOnDivergence()] if learns else []),
            self.best,
            *([self.early] if options.keeps_early_model else []),
            # After those two, which must save the averaged weights before they are swapped out again.
            *([EMA(options.averaging)] if options.averaging and learns else []),
            self.history,
            Previews(logger, packs["val"].inputs_per_epoch),
            *([Progress(headline)] if arguments.pop("enable_progress_bar") else []),
            *([LastCheckpoint(folder / CHECKPOINT)] if arguments.pop("enable_checkpointing") else []),
            *arguments.pop("callbacks", []),
        ]
        if self.device.type == "cpu" and learns:
            in_bfloat16 = arguments.get("precision") == "auto" and cpu_instructions() == "bfloat16"
            callbacks.append(CpuTraining(in_bfloat16=in_bfloat16))
        if arguments.get("precision") == "auto":
            arguments["precision"] = _precision(self.device)
        if isinstance(module, TaskModule) and options.compile:
            module.compile_step()
        if learns and options.cuda_graphs and self.device.type == "cuda" and _is_one_plain_step(arguments):
            callbacks.append(CudaGraphs())
        own_plugins, sync_batchnorm = arguments.pop("plugins", []), arguments.pop("sync_batchnorm", False)
        arguments |= placement(self.device, options.devices, module.network, sync_batchnorm=sync_batchnorm)
        module.network.to(memory_format=memory_format(self.device))
        arguments["plugins"] = [*own_plugins, *arguments["plugins"], CheckpointFiles(self.checkpoint)]
        off: dict[str, Any] = dict.fromkeys(
            ("enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        # Lightning would warn that its usual interval is longer than an epoch.
        arguments.setdefault("log_every_n_steps", min(50, len(data.sampler)))
        try:
            self.trainer = Trainer(**(off | arguments), callbacks=callbacks, logger=logger, default_root_dir=folder)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer.* options: {error}") from None

    @property
    def steps_done(self) -> int:
        return int(self.checkpoint["global_step"]) if self.checkpoint else 0

    def run(self) -> None:
        if self.checkpoint and self.checkpoint["finished"]:
            for callback in (self.best, self.history, self.early):
                if state := self.checkpoint["callbacks"].get(callback.state_key):
                    callback.load_state_dict(state)
            return
        device, checkpoint = self.trainer.strategy.root_device, self.folder / CHECKPOINT if self.checkpoint else None
        try:
            with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
                self.trainer.fit(self.module, datamodule=self.data, ckpt_path=checkpoint)
        except SystemExit as stop:
            # Lightning answers Ctrl-C with status 1, and leaves it switched off.
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the trainer.* options: {error}") from None
        except torch.OutOfMemoryError:
            raise RunError(
                "The GPU ran out of memory. Lower data.batch_size or data.size, or free the GPU.", resumable=True
            ) from None
        finally:
            self.signals.restore()
