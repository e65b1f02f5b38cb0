"""How unsure a prediction is, from 0 to 1, with the reason in words."""

from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.console import counted
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.predictor import Predictor, Result
from cv_pipeline.inference.sources.frames import Source
from cv_pipeline.targets import Anomaly, Instances, Label, Mask, Tags, Target, Threshold

_LEAST_SHARE = 0.3
"""Of its threshold, from which a box counts as doubtful."""
_UNSURE = 0.5
_BOXES_FOR_HALF = 2


class Doubt(NamedTuple):
    amount: float
    reason: str


def _nearness(scores: NDArray[np.floating], thresholds: Floats) -> Floats:
    """1 at the threshold, and 0 at a score of 0 or 1."""
    return np.asarray(np.minimum(scores / thresholds.clip(min=1e-6), (1 - scores) / (1 - thresholds).clip(min=1e-6)))


@singledispatch
def doubt_of(prediction: Target, thresholds: Floats, classes: Sequence[str]) -> Doubt | None:
    """None for a kind whose predictions tell nothing of it."""
    return None


@doubt_of.register
def _of_label(prediction: Label, thresholds: Floats, classes: Sequence[str]) -> Doubt | None:
    assert prediction.scores is not None
    if len(classes) < 2:
        return None
    scores, best = prediction.scores, np.argsort(-prediction.scores, kind="stable")[:2]
    amount = _nearness(scores, thresholds).min() if np.isfinite(thresholds).all() else 1 + np.diff(scores[best])[0]
    return Doubt(float(amount), " or ".join(f"{classes[index]} ({scores[index]:.2f})" for index in best))


@doubt_of.register
def _of_tags(prediction: Tags, thresholds: Floats, classes: Sequence[str]) -> Doubt:
    assert prediction.scores is not None
    index = int((nearness := _nearness(prediction.scores, thresholds)).argmax())
    return Doubt(float(nearness[index]), f"{classes[index]} ({prediction.scores[index]:.2f}) or not")


@doubt_of.register
def _of_objects(prediction: Instances, thresholds: Floats, classes: Sequence[str]) -> Doubt:
    """The classes' most doubtful boxes add up, so that one crowd does not outweigh all else."""
    assert prediction.scores is not None
    nearness, each = _nearness(prediction.scores, thresholds[prediction.labels]), np.zeros(len(classes))
    np.add.at(each, prediction.labels, nearness**2)
    if not (unsure := int((nearness >= _UNSURE).sum())):
        return Doubt(float(nearness.max(initial=0)) / 4, "no doubtful box")
    total = float(np.sqrt(each).sum())
    return Doubt(
        total / (total + _BOXES_FOR_HALF), f"{counted(unsure, 'doubtful box')}, chiefly {classes[int(each.argmax())]}"
    )


@doubt_of.register
def _of_mask(prediction: Mask, thresholds: Floats, classes: Sequence[str]) -> Doubt | None:
    if prediction.logits is None or len(classes) < 2:
        return None
    step = max(1, max(prediction.logits.shape[1:]) // 64)
    logits = prediction.logits[:, ::step, ::step]
    odds = np.exp(logits - logits.max(0))
    second, first = np.sort(odds / odds.sum(0), axis=0)[-2:]
    return Doubt(
        float(1 - (first - second).mean()), f"{np.mean(first - second < _UNSURE):.0%} of the pixels are doubtful"
    )


@doubt_of.register
def _of_anomaly(prediction: Anomaly, thresholds: Floats, classes: Sequence[str]) -> Doubt:
    nearness = _nearness(np.array([prediction.peak]), thresholds[1:])
    return Doubt(float(nearness[0]), f"a score of {prediction.peak:.2f}, where {thresholds[1]:.2f} fails")


class Doubting:
    """Gives what its predictor does, and notes each file's doubt by its name."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.card, self.doubts = predictor, predictor.card, dict[str, Doubt]()

    def at_threshold(self, threshold: Threshold) -> "Doubting":
        return Doubting(self.predictor.at_threshold(threshold))

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        predictor, thresholds = self.predictor, self.predictor.thresholds
        if self.card.kind is Instances:
            predictor = predictor.at_threshold(_LEAST_SHARE * thresholds.min())
        for one in predictor.stream(sources, with_pictures=with_pictures):
            if isinstance(one, Result):
                if one.file and (doubt := doubt_of(one.prediction, thresholds, self.card.classes)):
                    self.doubts[one.file.name] = doubt
                one = one._replace(prediction=one.prediction.confident(thresholds))
            yield one
