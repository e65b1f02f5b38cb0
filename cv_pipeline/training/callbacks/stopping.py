"""Early stopping: at a target loss, or when it has diverged."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cv_pipeline import ranks
from cv_pipeline.console import say
from cv_pipeline.errors import RunError


class StopAtLoss(Callback):
    """Stops after the first epoch whose mean training loss is at most `target`."""

    def __init__(self, target: float) -> None:
        self.target, self.reached = target, False
        self.losses: list[Tensor] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        # Lightning has divided it for the sake of accumulation.
        self.losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        if not trainer.is_last_batch:
            return
        loss = sum(ranks.gather(float(torch.stack(self.losses).mean()))) / ranks.count()
        self.losses = []
        if loss <= self.target:
            self.reached = trainer.should_stop = True
            say(f"Reached the target loss of {self.target:g} in epoch {trainer.current_epoch + 1}: {loss:.3g}.")

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if not self.reached:
            say(f"The target loss of {self.target:g} was not reached. Raise trainer.max_epochs or the budget.")


class StopOnDivergence(Callback):
    """Stops a diverged run before it can replace a good model. It looks rarely, since a look waits for the GPU."""

    _EVERY_N_STEPS = 50

    def __init__(self) -> None:
        self.total: Tensor = torch.zeros(())

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.total = self.total + outputs["loss"]
        if trainer.is_last_batch or trainer.should_stop or trainer.global_step % self._EVERY_N_STEPS == 0:
            # The latest step shows only in the weights.
            total = self.total + torch.nn.utils.get_total_norm(module.parameters())
            if not all(ranks.gather(bool(total.isfinite()))):
                raise RunError(
                    f"The loss stopped being finite in epoch {trainer.current_epoch + 1}. "
                    "Lower optimizer.lr and train again."
                )
            self.total = torch.zeros(())
