"""Showing and recording how a run is going."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer

from cv_pipeline.console import number, progress_bar, say

_REFRESH_SECONDS = 0.5


class History(Callback):
    """Logs the learning rate and the speed, and keeps each epoch's metrics for the report."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.epochs: list[dict[str, float]] = []
        self.validation: dict[str, float] = {}
        self.began = self.seconds = 0.0
        self.steps = 0

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.began, self.steps, self.validation = time.monotonic(), 0, {}

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self.seconds, self.steps = time.monotonic() - self.began, self.steps + 1

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.validation = {
            name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")
        }

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not self.steps:
            return
        groups = trainer.optimizers[0].param_groups
        pace = {"train/lr": groups[0]["lr"]} if groups else {}
        pace["train/images_per_second"] = self.steps * self.batch_size / self.seconds
        module.log_dict(pace)
        loss = {name: float(value) for name, value in trainer.callback_metrics.items() if name == "train/loss"}
        self.epochs.append({"epoch": trainer.current_epoch + 1, **loss, **pace, **self.validation})

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs = state["epochs"]


class Progress(Callback):
    """One bar for the whole run. Where there is no terminal, a line for each validation instead."""

    def __init__(self, headline: str) -> None:
        self.headline = headline
        self.bar: Any = None
        self.scores: list[str] = []
        self.shown_at = 0.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        self.bar = progress_bar("Training", 1.0, initial=module.progress, bar_format=layout, smoothing=0, miniters=0)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not self.bar.disable and time.monotonic() - self.shown_at > _REFRESH_SECONDS:
            self.shown_at = time.monotonic()
            self.bar.set_description_str(f"Epoch {trainer.current_epoch + 1}", refresh=False)
            loss = [f"loss {float(outputs['loss']):.3f}"] if outputs else []
            self.bar.set_postfix_str(", ".join([*loss, *self.scores[-1:]]), refresh=False)
            self.bar.update(min(1.0, module.progress) - self.bar.n)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        metrics = trainer.callback_metrics
        names = (name for name in ("loss", self.headline) if f"val/{name}" in metrics)
        self.scores = [f"val {name} {number(float(metrics[f'val/{name}']))}" for name in names]
        if self.bar.disable:
            say(f"Epoch {trainer.current_epoch + 1} ({min(1.0, module.progress):.0%}): {', '.join(self.scores)}")

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()
