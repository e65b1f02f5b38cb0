"""When to validate."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from cv_pipeline.training.callbacks.time_budget import TimeBudget

_MOST_VALIDATIONS = 20
_NEVER = 2**31


class ValidationSchedule(Callback):
    """Validates every few epochs, and always at the end, where it stops the run."""

    def __init__(self, every_n_epochs: int, *, thin_out: bool, clock: TimeBudget | None) -> None:
        """`thin_out` keeps a run of many short epochs to about twenty validations, or as many as `clock` allows."""
        self.every_n_epochs, self.clock = every_n_epochs, clock
        self.least_gap = 1 / _MOST_VALIDATIONS if thin_out else 0.0
        self.validated_at = -1.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # A resumed loop asks whether to validate before its first batch.
        trainer.check_val_every_n_epoch = _NEVER

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        progress = module.progress
        trainer.should_stop |= progress >= 1
        due = (trainer.current_epoch + 1) % self.every_n_epochs == 0
        due &= progress - self.validated_at >= self.least_gap - 1e-9
        if self.clock:
            due &= self.clock.can_validate or not self.least_gap
            # One just before the last would eat the budget's end for nothing.
            due &= self.clock.time_progress < 1 - self.least_gap
        trainer.check_val_every_n_epoch = 1 if trainer.should_stop or due or not trainer.is_last_batch else _NEVER

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.validated_at = module.progress

    def state_dict(self) -> dict[str, Any]:
        return {"validated_at": self.validated_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.validated_at = state["validated_at"]
