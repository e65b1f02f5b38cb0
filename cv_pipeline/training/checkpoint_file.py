"""`checkpoints/last.ckpt`: writing it whole, and reading it, also as an earlier release wrote it."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cv_pipeline import ranks
from cv_pipeline.errors import InputError
from cv_pipeline.files import replacing
from cv_pipeline.nets.network import Network

CHECKPOINT = "checkpoints/last.ckpt"

_VERSION_KEY, _VERSION = "cv_pipeline_format", 2


def _migrate_from_version_1(checkpoint: dict[str, Any], network: Network) -> None:
    """It had other callbacks, and did not name the parameters of the optimiser's groups."""
    callbacks = checkpoint["callbacks"]
    callbacks["TimeBudget"] = callbacks["ValidationSchedule"] = callbacks.pop("Pacing")
    if "WeightAverage" in callbacks:
        callbacks["EMA"] = callbacks.pop("WeightAverage")
    filters, weights, others = groups = [list[str]() for _ in range(3)]
    for name, parameter in network.named_parameters():
        is_filter = min(parameter.shape[:2], default=0) >= 8 and not name.startswith(("head.classes.", "head.sides."))
        if parameter.requires_grad:
            (others if parameter.ndim < 2 else filters if is_filter else weights).append(name)
    checkpoint["parameter_groups"] = [{"params": names} for names in groups if names]


def _close_epoch(loop: dict[str, Any]) -> None:
    """A checkpoint is saved just before its epoch counts as done. With `max_steps`, Lightning would go on with it."""
    for counts in loop["epoch_progress"].values():
        counts["completed"] = counts["processed"]
    batches = loop["epoch_loop.batch_progress"]
    batches["current"], batches["is_last_batch"] = dict.fromkeys(batches["current"], 0), False


def read_checkpoint(folder: Path, network: Network) -> dict[str, Any] | None:
    """The run's last checkpoint on every rank, though only the first need see the folder."""
    path = folder / CHECKPOINT
    if (content := ranks.from_first(lambda: path.read_bytes() if path.exists() else None)) is None:
        return None
    try:
        checkpoint: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        if (version := checkpoint.get(_VERSION_KEY, 1)) == 1:
            _migrate_from_version_1(checkpoint, network)
        _close_epoch(checkpoint["loops"]["fit_loop"])
    except Exception as error:
        raise InputError(
            f"{path} is damaged ({type(error).__name__}). Delete it to train this run from its start."
        ) from None
    if version > _VERSION:
        raise InputError(f"{path} was written by a later cv-pipeline. Upgrade cv-pipeline to resume it.")
    return checkpoint


class CheckpointFiles(TorchCheckpointIO):
    """Lightning saves through the temp folder, which is not atomic across file systems."""

    def __init__(self, loaded: dict[str, Any] | None) -> None:
        super().__init__()
        self.loaded = loaded

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through memory, because torch reports a full disk as a nameless RuntimeError.
        content = io.BytesIO()
        torch.save(checkpoint | {_VERSION_KEY: _VERSION}, content)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        assert self.loaded is not None
        return self.loaded
