"""Ending a run on time."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lightning.pytorch import Callback, Trainer

from cv_pipeline import ranks
from cv_pipeline.console import say

_VALIDATION_SHARE = 0.04
"""Of a budget. While the learning rate is still high, an epoch is seldom the one to keep."""
_MARGIN = 0.01
"""The share of a budget that is held back, since the end can only be estimated."""
_STEPS_BEFORE_ESTIMATE = 2
_LEAST_TRAINING_SHARE = 0.1


@dataclass(frozen=True)
class Budget:
    seconds: float
    started: float
    """When the command began, by `time.monotonic`."""
    estimate: Callable[[], tuple[float, float]]
    """Measures the seconds that a validation will take, and those of all that follows the last step."""


class TimeBudget(Callback):
    """Makes the run's progress, and with it the learning rate, follow the clock."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.steps, self.began, self.deadline = 0, 0.0, math.inf
        self.validations, self.validation_seconds = 0, 0.0
        self.can_validate = True
        self.time_progress = 0.0
        self.earlier_progress = 0.0
        """The share of the budget that was spent before the run was resumed."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.time_progress:
            module.set_time_progress(self.time_progress)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.steps += 1
        if self.steps >= _STEPS_BEFORE_ESTIMATE:
            # One clock for all ranks, or their learning rates would differ.
            self.time_progress, self.can_validate = ranks.from_first(partial(self._read_clock, self.budget))
            module.set_time_progress(self.time_progress)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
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
            is_late = overhead + training > 1.001 * budget.seconds
            outcome = "all the same, so the run will end late" if is_late else "of it"
            say(
                f"Start-up and scoring take about {overhead:.0f} s of budget={budget.seconds:g}. "
                f"Training gets {training:.1f} s {outcome}; raise the budget for a better model."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"time_progress": self.time_progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.earlier_progress = self.time_progress = state["time_progress"]
