"""All that is needed to build a network again, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OWN = "own"
"""Stands for the user's code, whose import path a model file never holds."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    """A module of `nets/architectures/`, or OWN."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of its `build_head`."""
    encoder: str
    """The backbone: a timm model, a module of `nets/encoders/`, or OWN."""
    width: int
    """Channels of the FPN and the head."""
    min_stride: int
    """Input pixels for each cell of the finest map that the head reads."""
    max_stride: int
    """The encoder is cut after the stage of this stride."""
    token_stride: int | None = None
    """For a plain vision transformer: input pixels for each token. None reads any timm model's feature maps."""
    stem: str | None = None
    """The convolutional encoder that runs beside a transformer, for the detail of boxes and masks."""
    window: int | None = None
    """The side of the windows that it was trained on, where it predicts on larger inputs."""
    bottom_up: bool = False
    """Whether the encoder's maps that are finer than `min_stride` feed the FPN too."""
    refine: bool = False
    """Whether a detector takes a second look at each box."""
    depth: int = 4
    """Blocks or layers, in the encoders that have a choice."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
