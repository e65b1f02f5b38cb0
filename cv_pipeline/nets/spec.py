"""All that is needed to build a network again, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cv_pipeline.targets.base import Floats

CONVNET = "convnet"
OWN = "own"


@dataclass(frozen=True, kw_only=True)
class Architecture:
    encoder: str
    """A timm architecture, CONVNET, or OWN for a module that the user supplies."""
    width: int
    """Channels of the pyramid and the head."""
    min_stride: int
    """Input pixels for each cell of the finest map that the head reads."""
    max_stride: int
    """The encoder is cut after the stage of this stride."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The settings that turn raw outputs into predictions. Each task uses those that apply to it."""

    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None
    """For each class, the score from which a box counts as found."""
    nms_iou: float = 0.6
    max_boxes: int = 300

    def at_threshold(self, threshold: float | Literal["auto"]) -> "Decoding":
        """With one number in place of the classes' own thresholds, where there are any."""
        if threshold == "auto" or self.thresholds is None:
            return self
        return replace(self, thresholds=(threshold,) * len(self.thresholds))

    def class_thresholds(self, num_classes: int) -> Floats:
        return np.array(self.thresholds or [0.0] * num_classes, np.float64)
