"""What a run keeps on disk as it goes: the best model so far, and the last checkpoint."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cv_pipeline.errors import RunError
from cv_pipeline.files import replacing


class BestModel(Callback):
    """Writes the model file whenever the validation score is at least the best so far."""

    def __init__(self, path: Path, metric: str) -> None:
        self.path, self.metric = path, metric
        self.score, self.epoch = -math.inf, 0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking and (score := float(trainer.callback_metrics[self.metric])) >= self.score:
            self.score, self.epoch = score, trainer.current_epoch + 1
            module.save(self.path)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if not self.epoch:
            self.epoch = trainer.current_epoch
            module.save(self.path)

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.score, "epoch": self.epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.score, self.epoch = state["score"], state["epoch"]


class LastCheckpoint(Callback):
    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        with replacing(self.path) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)


class FiniteLoss(Callback):
    """Stops a run that has diverged before it can replace a good model. It looks rarely: a look waits for the GPU."""

    _EVERY_N_STEPS = 50

    def __init__(self) -> None:
        self.total: Tensor = torch.zeros(())

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.total = self.total + outputs["loss"]
        if trainer.is_last_batch or trainer.should_stop or trainer.global_step % self._EVERY_N_STEPS == 0:
            if not self.total.isfinite():
                raise RunError(
                    f"The loss stopped being finite in epoch {trainer.current_epoch + 1}. "
                    "Lower optimizer.lr and train again."
                )
            self.total = torch.zeros(())
