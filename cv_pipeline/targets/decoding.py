"""The settings that turn a network's raw outputs into predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Threshold = float | Literal["auto"]


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Each kind of target uses those that apply to it."""

    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None
    """For each class, the score from which it counts as found."""
    positive: int | None = None
    """Of two classes, the one that is looked for. The other's threshold is 1 minus its own."""
    min_area: int = 0
    """In a two-class mask, smaller regions of the positive class are removed. In pixels of the original."""
    nms_iou: float = 0.6
    vote_iou: float | None = None
    """Suppressed boxes that overlap a kept one by more than this have a say in where it lies."""
    max_boxes: int = 300
    fields: Mapping[str, str] = field(default_factory=dict)
    """The kind of each further field that the training objects had. A network may have outputs by these names."""
    points: tuple[str, ...] = ()
    """The names of the keypoints."""
    means: tuple[float, ...] | None = None
    deviations: tuple[float, ...] | None = None
    """A regressor's raw output is the number of these by which a value lies above its mean."""

    @property
    def positive_threshold(self) -> float:
        return 0.5 if self.thresholds is None or self.positive is None else self.thresholds[self.positive]

    def at_threshold(self, threshold: Threshold) -> "Decoding":
        """With one number in place of the classes' own thresholds, where there are any."""
        if threshold == "auto":
            return self
        if self.positive is not None:
            pair = (threshold, round(1 - threshold, 12))
            return replace(self, thresholds=pair[::-1] if self.positive else pair)
        return replace(self, thresholds=self.thresholds and (threshold,) * len(self.thresholds))

    def uncalibrated(self) -> "Decoding":
        """For the predictions that a temperature is fitted to."""
        return replace(self, temperature=1.0)

    def class_thresholds(self, num_classes: int) -> NDArray[np.float64]:
        """−∞ stands for no threshold."""
        return np.array(self.thresholds or [-np.inf] * num_classes, np.float64)
