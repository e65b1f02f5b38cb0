"""The model from early in the run, which has learnt the classes and has not yet learnt wrong labels by heart."""

import copy
from dataclasses import replace
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.network import Network

_LEAST_EPOCHS = 5
_PROGRESS = (0.15, 0.5)


class EarlyModel(Callback):
    """Keeps the weights of one validation. A run of few epochs keeps none, and needs none."""

    def __init__(self) -> None:
        self.epoch = 0
        self.weights: dict[str, Tensor] = {}
        self.thresholds: tuple[float, ...] | None = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        is_due = trainer.current_epoch + 1 >= _LEAST_EPOCHS and _PROGRESS[0] <= module.progress <= _PROGRESS[1]
        if is_due and not self.epoch:
            constant, weights = module.network.constant_weights(), module.network.state_dict()
            self.weights = {name: one.to("cpu", copy=True) for name, one in weights.items() if name not in constant}
            self.epoch, self.thresholds = trainer.current_epoch + 1, module.card.decoding.thresholds

    def restored(self, card: ModelCard, network: Network) -> tuple[ModelCard, Network]:
        """From the final ones, which stay as they are."""
        (early := copy.deepcopy(network)).load_state_dict(self.weights, strict=False)
        thresholds = self.thresholds or card.decoding.thresholds
        return replace(card, decoding=replace(card.decoding.uncalibrated(), thresholds=thresholds)), early

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "weights": self.weights, "thresholds": self.thresholds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.weights, self.thresholds = state["epoch"], state["weights"], state["thresholds"]
