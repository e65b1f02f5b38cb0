"""When to validate and when to stop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lightning.pytorch import Callback, Trainer

from cv_pipeline import ranks
from cv_pipeline.console import say

_MOST_VALIDATIONS = 20
_VALIDATION_SHARE = 0.04
"""Of a budget. While the learning rate is still high, an epoch is seldom the one to keep."""
_MARGIN = 0.01
"""The share of a budget that is held back, since the end can only be estimated."""
_NEVER = 2**31
_STEPS_BEFORE_ESTIMATE = 2
_LEAST_TRAINING_SHARE = 0.1


@dataclass(frozen=True)
class Budget:
    seconds: float
    started: float
    """When the command began, by `time.monotonic`."""
    estimate: Callable[[], tuple[float, float]]
    """Measures the seconds that a validation will take, and those of all that follows the last step."""


class Pacing(Callback):
    """Validates every few epochs and always at the end. With a budget, the schedule follows the clock."""

    def __init__(self, every_n_epochs: int, *, thin_out: bool, budget: Budget | None) -> None:
        """`thin_out` keeps a run of many short epochs to about twenty validations."""
        self.every_n_epochs, self.budget = every_n_epochs, budget
        self.least_gap = 1 / _MOST_VALIDATIONS if thin_out else 0.0
        self.validated_at = -1.0
        self.steps, self.began, self.deadline = 0, 0.0, math.inf
        self.validations, self.validation_seconds, self.spare_time = 0, 0.0, True
        self.time_progress = 0.0
        self.earlier_progress = 0.0
        """The share of the budget that was spent before the run was resumed."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        module.time_progress = self.time_progress
        # A resumed loop asks whether to validate before its first batch.
        trainer.check_val_every_n_epoch = _NEVER

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.steps += 1
        if self.budget and self.steps >= _STEPS_BEFORE_ESTIMATE:
            # One clock for all ranks, or their learning rates would differ.
            self.time_progress, self.spare_time = ranks.from_first(partial(self._read_clock, self.budget))
            module.time_progress = self.time_progress
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = group["initial_lr"] * module.schedule.factor(module.progress)
        progress = module.progress
        trainer.should_stop |= progress >= 1
        due = (trainer.current_epoch + 1) % self.every_n_epochs == 0
        due &= progress - self.validated_at >= self.least_gap - 1e-9
        due &= self.spare_time or not self.least_gap
        # One just before the last would eat the budget's end for nothing.
        due &= module.time_progress < 1 - self.least_gap
        trainer.check_val_every_n_epoch = 1 if trainer.should_stop or due or not trainer.is_last_batch else _NEVER

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.validated_at = module.progress
        self.validations += 1

    def _read_clock(self, budget: Budget) -> tuple[float, bool]:
        """The progress, and whether there is time for one more validation."""
        if math.isinf(self.deadline):
            self._set_deadline(budget)
        spent = time.monotonic() - self.began
        progress = self.earlier_progress + (1 - self.earlier_progress) * spent / (self.deadline - self.began)
        return progress, (self.validations + 1) * self.validation_seconds <= _VALIDATION_SHARE * spent

    def _set_deadline(self, budget: Budget) -> None:
        """Only after the first steps, whose one-off costs belong to the start-up."""
        self.validation_seconds, closing = budget.estimate()
        self.began = time.monotonic()
        overhead = self.began - budget.started + closing + _MARGIN * budget.seconds
        left = budget.seconds * (1 - self.earlier_progress)
        training = max(left - overhead, _LEAST_TRAINING_SHARE * left)
        self.deadline = self.began + training
        if overhead >= budget.seconds / 2 and not self.earlier_progress:
            overrun = ", and the run will end late" if overhead + training > 1.001 * budget.seconds else ""
            say(
                f"Start-up and scoring take about {overhead:.0f} s of budget={budget.seconds:g}. "
                f"That leaves {training:.1f} s for training{overrun}; raise the budget for a better model."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"validated_at": self.validated_at, "time_progress": self.time_progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.validated_at = state["validated_at"]
        self.earlier_progress = self.time_progress = state["time_progress"]
