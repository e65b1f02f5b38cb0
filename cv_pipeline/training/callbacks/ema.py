"""An exponential moving average (EMA) of the weights, which is what gets validated and kept."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

_EVERY_N_STEPS = 4


class EMA(Callback):
    """Averages over about the last `share` of the steps so far, so that a short run is not held back by its start."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.average: list[Tensor] = []
        self.live: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        constant, weights = module.network.constant_weights(), module.network.state_dict()
        self.live = [one for name, one in weights.items() if one.is_floating_point() and name not in constant]
        self.average = [
            torch.empty_like(live).copy_(start)
            for live, start in zip(self.live, self.average or self.live, strict=True)
        ]

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step % _EVERY_N_STEPS == 0 or trainer.should_stop:
            torch._foreach_lerp_(
                self.average, self.live, min(1.0, _EVERY_N_STEPS / (self.share * max(1, trainer.global_step)))
            )

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self._swap()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._swap()

    def _swap(self) -> None:
        for live, average in zip(self.live, self.average, strict=False):
            held = live.clone()
            live.copy_(average)
            average.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.average = state["average"]
