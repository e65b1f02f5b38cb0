"""Opening a model file of either kind."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors

from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor

if TYPE_CHECKING:
    from cv_pipeline.nets.network import OwnCode


def read_card(path: Path) -> ModelCard:
    """A safetensors file's card, read without importing torch."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return ModelCard.from_metadata(file.metadata(), path)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is truncated, or is no safetensors file ({error}). Give a run's model.safetensors."
        ) from None


def load_predictor(path: Path, own: "Callable[[], OwnCode]", device: str = "auto") -> Predictor:
    """Only the runtime that the file needs is imported, and `own` is asked only for a PyTorch model."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if path.suffix.lower() == ".onnx":
        from cv_pipeline.inference.backends.onnx_backend import OnnxBackend

        backend = OnnxBackend(path)
        return Predictor(backend.card, backend)
    card = read_card(path)
    from cv_pipeline.inference.backends.torch_backend import TorchBackend, choose_device
    from cv_pipeline.inference.model_file import load_network

    return Predictor(card, TorchBackend(load_network(path, card, own()), choose_device(device)))
