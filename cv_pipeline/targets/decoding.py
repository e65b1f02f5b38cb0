"""The settings that turn a network's raw outputs into predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Threshold = float | Literal["auto"]


def as_written(score: float) -> float:
    """A verdict follows from the defect score that is shown beside it."""
    return float(f"{score:.7g}")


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
    fail_threshold: float | None = None
    """The defect score from which an image fails. None where the model gives no verdict."""
    fail_rule: str = ""
    """What that threshold was chosen for."""
    good: int | None = None
    """The class that is no defect, in a model that gives verdicts. A detector has none."""

    @property
    def positive_threshold(self) -> float:
        return 0.5 if self.thresholds is None or self.positive is None else self.thresholds[self.positive]

    def at_threshold(self, threshold: Threshold) -> "Decoding":
        """With one number in place of the classes' own thresholds and the verdict's, where there are any."""
        if threshold == "auto":
            return self
        pair, thresholds = (threshold, round(1 - threshold, 12)), self.thresholds
        thresholds = thresholds and (threshold,) * len(thresholds)
        if self.positive is not None:
            thresholds = pair[::-1] if self.positive else pair
        failing = pair[self.positive is not None and self.positive == self.good]
        return replace(
            self, thresholds=thresholds, fail_threshold=None if self.fail_threshold is None else failing, fail_rule=""
        )

    def verdict(self, score: float | None) -> dict[str, str | float]:
        """An image's keys in `predictions.jsonl`, from its defect score."""
        if score is None or self.fail_threshold is None:
            return {}
        return {"verdict": "pass" if as_written(score) < self.fail_threshold else "fail", "score": as_written(score)}

    def uncalibrated(self) -> "Decoding":
        """For the predictions that a temperature is fitted to."""
        return replace(self, temperature=1.0)

    def class_thresholds(self, num_classes: int) -> NDArray[np.float64]:
        """−∞ stands for no threshold."""
        return np.array(self.thresholds or [-np.inf] * num_classes, np.float64)
