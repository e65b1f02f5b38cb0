"""The Python API. Each verb calls the same function as the command line.

Options are keywords, with dicts for sections (`data={"size": 96}`), and are taken literally. Strings after the first
argument are Hydra overrides, as on the command line. Bad input raises `InputError`.
"""

import importlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from cv_pipeline.commands.compose import Composer
from cv_pipeline.commands.overrides import from_options, with_paths_quoted
from cv_pipeline.commands.request import Request, Run
from cv_pipeline.console import quiet_libraries
from cv_pipeline.errors import InputError, explained
from cv_pipeline.images import Pixels, UnreadableImage
from cv_pipeline.inference.cascade import Cascade
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Predictor, Source
from cv_pipeline.inference.sources import find_images
from cv_pipeline.targets import Mask, Target, Threshold

if TYPE_CHECKING:
    from cv_pipeline.data.module import PackDataModule
    from cv_pipeline.nets.network import OwnNetwork
    from cv_pipeline.tasks.base import TaskModule

__all__ = [
    "Box",
    "Model",
    "Prediction",
    "Run",
    "assemble",
    "evaluate",
    "export",
    "inspect",
    "load",
    "predict",
    "sweep",
    "train",
]

PathLike = str | os.PathLike[str]


def _request(first: dict[str, PathLike | None], overrides: Sequence[str], options: dict[str, Any]) -> Request:
    folders = [Path(options.pop("config_dir"))] if "config_dir" in options else []
    given = {key: value for key, value in first.items() if value is not None}
    return Request(
        Composer([*from_options(given), *map(with_paths_quoted, overrides), *from_options(options)], folders)
    )


def _run(verb: str, request: Request) -> Run:
    with quiet_libraries(), explained():
        run: Run = importlib.import_module(f"cv_pipeline.commands.{verb}").run(request)
    return run


def train(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Train on the data set in `root`, or on the built-in one."""
    return _run("train", _request({"data.root": root}, overrides, options))


def sweep(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Search for better options. The best trial's model is the result's `weights`."""
    return _run("sweep", _request({"data.root": root}, overrides, options))


def inspect(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Check and describe the data set in `root`."""
    return _run("inspect", _request({"data.root": root}, overrides, options))


def evaluate(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Score `weights=` or `predictions=` on a split of the data set in `root`."""
    return _run("evaluate", _request({"data.root": root}, overrides, options))


def predict(weights: PathLike, *overrides: str, **options: Any) -> Run:
    """Write predictions for `source=` to files. `load` gives them in memory instead."""
    return _run("predict", _request({"weights": weights}, overrides, options))


def export(weights: PathLike, *overrides: str, **options: Any) -> Run:
    """Write the model as ONNX. The file is the result's `weights`."""
    return _run("export", _request({"weights": weights}, overrides, options))


def assemble(root: PathLike | None = None, *overrides: str, **options: Any) -> "tuple[TaskModule, PackDataModule]":
    """The LightningModule and DataModule that `train` would fit, for a `Trainer` of your own."""
    from cv_pipeline.commands.planning import plan

    request = _request({"data.root": root}, overrides, options)
    with quiet_libraries():
        settings, data_options, data, source, _ = plan(request)
        from cv_pipeline.commands.assemble import data_module, task_module

        return task_module(settings, data, data_options, source), data_module(settings, data)


class Box(NamedTuple):
    box: list[float]
    """x0, y0, x1, y1 in pixels of the upright original."""
    label: str
    score: float
    label_score: float | None = None
    """With a `classifier`: its score for `label`. `score` is still the detector's."""
    found_as: str | None = None
    """With a `classifier`: the detector's own label."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """One image's result. The fields of other tasks are None."""

    image: Path | None = None
    """The file, if the image came from one."""
    label: str | None = None
    labels: list[str] | None = None
    scores: dict[str, float] | None = None
    values: dict[str, float] | None = None
    boxes: list[Box] | None = None
    mask: Pixels | None = None
    """(height, width) indices into the model's `classes`."""


class Model:
    """A trained model, from `load`."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.card = predictor.card
        self.task, self.classes = self.card.task, self.card.classes

    def predict(
        self, images: Source | Iterable[Source], threshold: Threshold = "auto", classifier: "Model | None" = None
    ) -> list[Prediction]:
        """A prediction for each image, in order.

        Takes one or several of: a file, a folder, a glob, a PIL image, an RGB array of (height, width, 3).
        A `classifier` names the boxes that this model finds.
        """
        if threshold != "auto" and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InputError(f"threshold={threshold!r} is not valid. Give 'auto' or a number from 0 to 1.")
        is_one = isinstance(images, str | os.PathLike | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        )
        given: Any = [images] if is_one or not isinstance(images, Iterable) else images
        sources: list[Source] = []
        for one in given:
            if isinstance(one, str | os.PathLike):
                base, names = find_images(Path(one))
                sources += [base / name for name in names]
            elif isinstance(one, Image.Image | np.ndarray):
                sources.append(one)
            else:
                raise InputError(f"Cannot predict on a {type(one).__name__}. Give paths, PIL images or NumPy arrays.")
        cascade, predictions = classifier and Cascade(self._predictor, classifier._predictor), []
        for source, found in zip(sources, self._predictor.at_threshold(threshold).confident(sources), strict=True):
            if isinstance(found, UnreadableImage):
                raise found
            predictions.append(
                (classifier or self)._named(
                    cascade(source, found) if cascade else found, source if isinstance(source, Path) else None
                )
            )
        return predictions

    def _named(self, found: Target, image: Path | None) -> Prediction:
        if isinstance(found, Mask):
            return Prediction(image, mask=found.pixels())
        record = found.to_record(self.classes, Path(), "")
        return (
            Prediction(image, boxes=[Box(**box) for box in record["boxes"]])
            if "boxes" in record
            else Prediction(image, **record)
        )


def load(path: PathLike, *, device: str = "auto", network: "OwnNetwork | None" = None) -> Model:
    """Open a `.safetensors` or `.onnx` model. A model with a network of your own needs its class as `network`."""
    with quiet_libraries():
        return Model(load_predictor(Path(path), network, device))
