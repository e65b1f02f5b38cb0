"""What a run keeps on disk as it goes: the best model so far, and the last checkpoint."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from cv_pipeline import ranks
from cv_pipeline.console import counted, say

Watcher = Callable[[float, float], None]
"""Is told the progress and the headline score after each validation, and may raise to end the run."""
_LOSS_SPREAD = 0.25
"""About how much one label's loss changes by chance from one validation to the next, as a share of it."""


class BestModel(Callback):
    """Writes the model file whenever the validation `metric` is at least as good as ever. Every rank sees one value."""

    def __init__(
        self,
        path: Path,
        metric: str,
        sign: int,
        patience: int | None,
        watcher: Watcher | None,
        labels: int | None,
        after_first_save: Callable[[], None] | None = None,
    ) -> None:
        """`sign` is -1 where lower is better.

        Given the number of validation `labels`, a value within its standard error of the best counts as good. The
        best of many noisy values is mostly luck, and a later epoch has had the lower learning rate. But not once the
        validation loss has risen too, which says that the model has begun to overfit.

        With `patience`, training stops after that many validations in a row without a better value.
        """
        self.path, self.metric, self.patience, self.watcher = path, metric, patience, watcher
        self.sign, self.labels = sign, labels
        self.after_first_save = after_first_save
        self.score, self.epoch, self.waited, self.least_loss = -math.inf, 0, 0, math.inf

    def _allowance(self, loss: float) -> float:
        """How far a score may lie below the best."""
        if self.labels is None or math.isinf(self.score):
            return 0.0
        if loss - self.least_loss > _LOSS_SPREAD * abs(self.least_loss) / math.sqrt(self.labels):
            return 0.0
        # That of a share, or of the mean of normal errors' sizes.
        spread = math.sqrt(max(0, self.score * (1 - self.score))) if self.sign > 0 else 0.75 * abs(self.score)
        return spread / math.sqrt(self.labels)

    def _save(self, module: Any) -> None:
        module.save(self.path)
        if self.after_first_save and ranks.is_first():
            self.after_first_save()
        self.after_first_save = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        score = self.sign * float(trainer.callback_metrics[self.metric])
        self.waited = 0 if score > self.score else self.waited + 1
        loss = float(trainer.callback_metrics.get("val/loss", 0))
        self.least_loss = min(self.least_loss, loss)
        if score >= self.score - self._allowance(loss):
            self.score, self.epoch = max(score, self.score), trainer.current_epoch + 1
            self._save(module)
        if self.patience is not None and self.waited >= self.patience:
            trainer.should_stop = True
            say(f"Stopping: {self.metric} has not improved for {counted(self.waited, 'validation')}.")
        if self.watcher:
            self.watcher(module.progress, float(trainer.callback_metrics[f"val/{module.val_metrics.headline}"]))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.should_stop and not self.epoch:
            self.epoch = trainer.current_epoch + 1
            self._save(module)

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.score, "epoch": self.epoch, "waited": self.waited, "least_loss": self.least_loss}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.score, self.epoch, self.waited = state["score"], state["epoch"], state["waited"]
        self.least_loss = state.get("least_loss", math.inf)


class LastCheckpoint(Callback):
    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished"] = bool(trainer.should_stop)
