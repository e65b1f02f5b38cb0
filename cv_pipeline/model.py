"""The Python API for predicting in memory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.catalogue import TASKS
from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels, UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.cascade import Cascade
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Predictor, Result, Streamer
from cv_pipeline.inference.sources.files import find_files, is_video
from cv_pipeline.inference.sources.frames import Source
from cv_pipeline.inference.sources.video import Video
from cv_pipeline.inference.tracking import Tracking
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets import Instances, Threshold

if TYPE_CHECKING:
    from cv_pipeline.nets.network import OwnCode, OwnNetwork

Images = str | os.PathLike[str] | Image.Image | NDArray[Any]


class Box(NamedTuple):
    box: list[float]
    """x0, y0, x1, y1 in pixels of the upright original."""
    label: str
    score: float
    label_score: float | None = None
    """With a `classifier`: its score for `label`. `score` is still the detector's."""
    found_as: str | None = None
    """With a `classifier`: the detector's own label."""


class Instance(NamedTuple):
    """A `Box` with a mask, keypoints or corners. Those that its model does not give are None."""

    box: list[float]
    label: str
    score: float
    label_score: float | None = None
    found_as: str | None = None
    segmentation: dict[str, Any] | None = None
    """COCO's run-length code."""
    area: int | None = None
    """Of the mask, in pixels."""
    keypoints: dict[str, list[float]] | None = None
    """Each point's x, y and score."""
    corners: list[list[float]] | None = None
    """Of the rotated box, clockwise."""

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(height, width), decoded each time."""
        if self.segmentation is None:
            return None
        (patch, left, top), whole = run_lengths.decode(self.segmentation), np.zeros(self.segmentation["size"], bool)
        whole[top : top + len(patch), left : left + patch.shape[1]] = patch
        return whole


@dataclass(frozen=True, eq=False)
class Prediction:
    """One image's result. The fields of other tasks are None."""

    image: Path | None = None
    """The file, if the image came from one."""
    label: str | None = None
    labels: list[str] | None = None
    scores: dict[str, float] | None = None
    values: dict[str, float] | None = None
    boxes: list[Box] | list[Instance] | None = None
    mask: Pixels | None = None
    """(height, width) indices into the model's `classes`."""
    fields: dict[str, list[Any]] | None = None
    """What else a detector predicts for each of `boxes`, by name. With `track=True`, that includes `track`."""
    frame: int | None = None
    time: float | None = None
    """In seconds. Both are for a video's frame."""
    verdict: str | None = None
    """`pass` or `fail`."""
    score: float | None = None
    """The defect score that the verdict follows from."""
    heat_map: Pixels | None = None
    """(height, width) levels that rise with the anomaly."""


def _each(images: Images | Iterable[Images]) -> Iterable[Any]:
    is_one = isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
    return [images] if is_one or not isinstance(images, Iterable) else images


def _sources(images: Images | Iterable[Images]) -> Iterator[Source]:
    for one in _each(images):
        if isinstance(one, str) and "://" in one:
            raise InputError("A stream is read by `predict(weights, source=URL)`. Here, give its frames as arrays.")
        if isinstance(one, str | os.PathLike):
            for file in find_files(Path(one))[0]:
                yield from Video(file) if is_video(file) else [file]
        elif isinstance(one, Image.Image | np.ndarray):
            # A generator may fill the same buffer again before this one is read.
            yield one.copy() if isinstance(images, Iterator) else one
        else:
            raise InputError(f"Cannot predict on a {type(one).__name__}. Give paths, PIL images or NumPy arrays.")


def _prediction(result: Result | UnreadableImage, card: ModelCard) -> Prediction:
    if isinstance(result, UnreadableImage):
        raise result
    found = result.prediction
    record: dict[str, Any] = found.to_record(card.classes) | {
        key: np.array(plane) for key, plane in found.planes().items()
    }
    if isinstance(found, Instances):
        kind = Instance if TASKS[card.task].fields else Box
        record["fields"] = {
            name: [one.pop(name) for one in record["boxes"]] for name in found.fields if name not in kind._fields
        }
        record["boxes"] = [kind(**one) for one in record["boxes"]]
    record |= card.decoding.verdict(result.defect_score)
    if result.moment:
        record |= {"frame": result.moment.frame, "time": result.moment.time}
    return Prediction(result.file.path if result.file else None, **record)


class Model:
    """A trained model, from `load`."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.card = predictor.card
        self.task, self.classes = self.card.task, self.card.classes

    def predict(
        self,
        images: Images | Iterable[Images],
        threshold: Threshold = "auto",
        classifier: "Model | None" = None,
        *,
        track: bool = False,
    ) -> list[Prediction]:
        """A prediction for each image, in order.

        Takes one or several of: a file, a video, a folder, a glob, a PIL image, an RGB array of (height, width, 3).
        A `classifier` names the boxes that this model finds. `track` gives them ids that last from image to image.
        """
        return list(self._predictions([images], threshold, classifier, track))

    def stream(
        self,
        images: Images | Iterable[Images],
        threshold: Threshold = "auto",
        classifier: "Model | None" = None,
        *,
        track: bool = False,
    ) -> Iterator[Prediction]:
        """As `predict`, but the next of `images` is taken only once the last is answered, so they may be endless."""
        return self._predictions(_each(images), threshold, classifier, track)

    def _predictions(
        self, groups: Iterable[Images | Iterable[Images]], threshold: Threshold, classifier: "Model | None", track: bool
    ) -> Iterator[Prediction]:
        """Each group is read ahead and run in batches."""
        if threshold != "auto" and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InputError(f"threshold={threshold!r} is not valid. Give 'auto' or a number from 0 to 1.")
        predictor = self._predictor.at_threshold(threshold)
        model: Streamer = Tracking(predictor) if track else predictor
        model = Cascade(model, classifier._predictor) if classifier else model
        return (_prediction(result, model.card) for group in groups for result in model.stream(_sources(group)))


def load(path: str | os.PathLike[str], *, device: str = "auto", network: "OwnNetwork | None" = None) -> Model:
    """Open a `.safetensors` model or an export. One with a network or an architecture of your own needs its class."""

    def own() -> "OwnCode":
        from cv_pipeline.nets.network import Network, OwnCode

        is_architecture = isinstance(network, type) and issubclass(network, Network)
        return OwnCode(architecture=network) if is_architecture else OwnCode(encoder=network)  # type: ignore[arg-type]

    return Model(load_predictor(Path(path), own, device))
