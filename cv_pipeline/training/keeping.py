"""What a run keeps on disk as it goes: the best model so far, and the last checkpoint."""

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cv_pipeline import ranks
from cv_pipeline.console import counted, say
from cv_pipeline.errors import InputError
from cv_pipeline.files import replacing

CHECKPOINT = "checkpoints/last.ckpt"

Watcher = Callable[[float, float], None]
"""Is told the progress and the headline score after each validation, and may raise to end the run."""


class BestModel(Callback):
    """Writes the model file whenever the validation `metric` is at least as good as ever. Every rank sees one value."""

    def __init__(self, path: Path, metric: str, sign: int, patience: int | None, watcher: Watcher | None) -> None:
        """`sign` is -1 where lower is better.

        With `patience`, training stops after that many validations in a row without a better value.
        """
        self.path, self.metric, self.patience, self.watcher = path, metric, patience, watcher
        self.sign = sign
        self.score, self.epoch, self.waited = -math.inf, 0, 0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        score = self.sign * float(trainer.callback_metrics[self.metric])
        self.waited = 0 if score > self.score else self.waited + 1
        if score >= self.score:
            self.score, self.epoch = score, trainer.current_epoch + 1
            module.save(self.path)
        if self.patience is not None and self.waited >= self.patience:
            trainer.should_stop = True
            say(f"Stopping: {self.metric} has not improved for {counted(self.waited, 'validation')}.")
        if self.watcher:
            self.watcher(module.progress, float(trainer.callback_metrics[f"val/{module.scorer.headline}"]))

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.should_stop and not self.epoch:
            self.epoch = trainer.current_epoch + 1
            module.save(self.path)

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.score, "epoch": self.epoch, "waited": self.waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.score, self.epoch, self.waited = state["score"], state["epoch"], state["waited"]


class LastCheckpoint(Callback):
    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished"] = bool(trainer.should_stop)


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The run's last checkpoint on every rank, though only the first need see the folder."""
    path = folder / CHECKPOINT
    content = ranks.from_first(lambda: path.read_bytes() if path.exists() else None)
    try:
        checkpoint: dict[str, Any] | None = (
            None if content is None else torch.load(io.BytesIO(content), "cpu", weights_only=True)
        )
    except Exception as error:
        raise InputError(
            f"{path} is damaged ({type(error).__name__}). Delete it to train this run from its start."
        ) from None
    return checkpoint


class CheckpointFiles(TorchCheckpointIO):
    """Lightning saves through the temp folder, which is not atomic across file systems."""

    def __init__(self, loaded: dict[str, Any] | None) -> None:
        super().__init__()
        self.loaded = loaded

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through memory, because torch reports a full disk as a nameless RuntimeError.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        assert self.loaded is not None
        return self.loaded


class SeedEachEpoch(Callback):
    """Dropout draws from torch's own generator, whose state a checkpoint does not hold."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_index: int) -> None:
        if batch_index == 0:
            torch.manual_seed(
                int(np.random.SeedSequence([self.seed, trainer.current_epoch, ranks.rank()]).generate_state(1)[0])
            )
