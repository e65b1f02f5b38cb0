"""The model card: what a model file says about itself, as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from cv_pipeline.catalogue import TASKS
from cv_pipeline.errors import InputError
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.rendering import PER_IMAGE, Rendering
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Decoding, Target

FORMAT_VERSION = 3
METADATA_KEY = "cv_pipeline"
_LEAST_SCALE = 0.7
"""Training zooms out about this far."""
_PARTS: dict[str, type] = {"architecture": Architecture, "resize": Resize, "decoding": Decoding}


def _migrate(fields: dict[str, Any], version: int) -> None:
    """In place, from the card of an earlier format version."""
    architecture = fields["architecture"]
    if version < 2 and architecture["encoder"] == "convnet":
        architecture["encoder"] = "residual"
    if version < 3:
        fields["data"] |= {"class_folders": "top", "mask_classes": "values", "strict": False}
        fields["data"] |= {"levels": [PER_IMAGE], "background": "white"}
        architecture["name"] = {
            "classification": "classifier",
            "multilabel": "multilabel_classifier",
            "regression": "regressor",
            "detection": "fcos",
            "segmentation": "semantic_fpn",
        }.get(fields["task"])


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    task: str
    classes: list[str]
    category_ids: dict[str, int | str]
    """Each class's id in COCO results: the training data's own, or else counting from 1."""
    architecture: Architecture
    resize: Resize
    decoding: Decoding
    """Held here alone. Networks and backends are handed it with each call."""
    data: dict[str, Any]
    """The `data.*` options that read and split the training data, so that scoring it again finds the same images."""
    starting_weights: dict[str, str] | None
    """The `name` and `licence` of the pretrained weights."""
    keeps_scale: bool = False
    """Whether a picture that its letterbox would shrink far more than the training images is tiled instead."""
    score: dict[str, Any] | None = None
    """The headline's `name`, `value` and 95% `interval`, and the `split` and number of `images` that it is from."""
    history: dict[str, Any] | None = field(default=None, repr=False)
    """Fingerprints of the images in each split of its training and its ancestors', as `History` writes them."""

    @property
    def kind(self) -> type[Target]:
        return TASKS[self.task].kind

    @property
    def rendering(self) -> Rendering:
        return Rendering.of(self.data)

    def resize_for(self, size: tuple[int, int]) -> Resize:
        """For a picture of (width, height)."""
        short, long = sorted((self.resize.width, self.resize.height))
        if not self.keeps_scale or max(self.resize.place(size).resized) >= _LEAST_SCALE * long:
            return self.resize
        return Resize("tiles", short, short, long / max(size), short // 2)

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str] | None, path: Path) -> Self:
        if METADATA_KEY not in (metadata or {}):
            raise InputError(
                f"{path} was not written by cv-pipeline. Give a run's model.safetensors or an exported model.onnx."
            )
        assert metadata is not None
        try:
            fields = json.loads(metadata[METADATA_KEY])
            if (version := fields.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this cv-pipeline reads up to {FORMAT_VERSION}. "
                    "Upgrade cv-pipeline."
                )
            _migrate(fields, version)
            for key, record in _PARTS.items():
                fields[key] = record(
                    **{name: tuple(value) if isinstance(value, list) else value for name, value in fields[key].items()}
                )
            if fields["task"] not in TASKS:
                raise InputError(
                    f"{path} is a model for {fields['task']}, which this cv-pipeline does not know. "
                    "Upgrade cv-pipeline."
                )
            return cls(**fields)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"The description inside {path} is damaged ({error!r}). Copy the file again from its run."
            ) from None
