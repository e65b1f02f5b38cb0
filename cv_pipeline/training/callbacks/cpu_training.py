"""Making the most of a CPU."""

from typing import Any

from lightning.pytorch import Callback, Trainer


class CpuTraining(Callback):
    """Prepares the network once its weights are restored, and again if a user's callback thaws a layer."""

    def __init__(self, *, in_bfloat16: bool) -> None:
        self.in_bfloat16 = in_bfloat16
        self.trainable: list[bool] | None = None

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if (trainable := [one.requires_grad for one in module.network.parameters()]) != self.trainable:
            module.network.prepare_to_train_on_cpu(in_bfloat16=self.in_bfloat16)
            self.trainable = trainable
