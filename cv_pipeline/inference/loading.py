"""Opening a model file of any kind."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import safetensors

from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor

if TYPE_CHECKING:
    from cv_pipeline.nets.network import OwnCode


_EXPORTS = {".onnx": "onnx_backend:OnnxBackend", ".xml": "openvino_backend:OpenVinoBackend"}
MODEL_SUFFIXES = (".safetensors", *_EXPORTS)


def is_export(path: Path) -> bool:
    return path.suffix.lower() in _EXPORTS


def read_card(path: Path) -> ModelCard:
    """A safetensors file's card, read without importing torch."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return ModelCard.from_metadata(file.metadata(), path)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is truncated, or is no safetensors file ({error}). Give a run's model.safetensors."
        ) from None


def load_export(path: Path) -> Predictor:
    backend = resolve_name(f"cv_pipeline.inference.backends.{_EXPORTS[path.suffix.lower()]}")(path)
    return Predictor(backend.card, backend)


def load_predictor(path: Path, own: "Callable[[], OwnCode]", device: str = "auto") -> Predictor:
    """Only the runtime that the file needs is imported, and `own` is asked only for a PyTorch model."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    if is_export(path):
        return load_export(path)
    if path.suffix.lower() == ".bin" and path.with_suffix(".xml").is_file():
        raise InputError(f"{path} holds only an OpenVINO model's weights. Give {path.stem}.xml beside it.")
    card = read_card(path)
    from cv_pipeline.inference.backends.torch_backend import TorchBackend, choose_device
    from cv_pipeline.inference.model_file import load_network

    return Predictor(card, TorchBackend(load_network(path, card, own()), choose_device(device)))
