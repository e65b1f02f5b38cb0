"""Feeding a scorer with a split's predictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.console import progress_bar
from cv_pipeline.records import Sample
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.targets import Decoding, Target

Predict = Callable[[Iterable[int]], Iterator[Target]]
"""From images' numbers in a split to their predictions, before any threshold."""


_MOST_TUNING_IMAGES = 300
_MOST_REMEMBERED = 1000


def gather(scorer: Scorer[Any], samples: Sequence[Sample], predict: Predict, first: int = 0) -> Scorer[Any]:
    """The scorer numbers the images from `first`."""
    with progress_bar("Scoring", len(samples), unit=" images") as bar:
        for image, prediction in enumerate(predict(range(len(samples)))):
            scorer.add(first + image, prediction, samples[image].target)
            bar.update()
    return scorer


def tuned_ahead(scorer: Scorer[Any], decoding: Decoding, samples: Sequence[Sample], predict: Predict) -> Decoding:
    """See `Scorer.tune_ahead`. The scorer asks for predictions only if it needs them."""
    rows = range(0, len(samples), -(-len(samples) // _MOST_TUNING_IMAGES))
    return scorer.tune_ahead(decoding, zip(predict(rows), (samples[row].target for row in rows), strict=True))


def remembering(predict: Predict) -> Predict:
    """Predicting an image again only to show it would take long. No call may ask for an image twice."""
    kept: dict[int, Target] = {}

    def remembered(images: Iterable[int]) -> Iterator[Target]:
        images = list(images)
        fresh = predict([image for image in images if image not in kept])
        for image in images:
            if (prediction := kept.get(image)) is None:
                prediction = next(fresh)
                if len(kept) < _MOST_REMEMBERED:
                    kept[image] = prediction.compact()
            yield prediction

    return remembered


def score_with_excluded(
    scored: Scorer[Any], empty: Scorer[Any], thresholds: Floats, excluded: Sequence[Sample], predict: Predict
) -> dict[str, Any]:
    empty.merge(scored)
    scores = gather(empty, excluded, predict, len(scored.rows)).scores(thresholds)
    return {scores.headline: json_value(scores.summary[scores.headline]), "images": len(scores.badness)}


def score_with_original_labels(
    empty: Scorer[Any], thresholds: Floats, samples: Sequence[Sample], predict: Predict
) -> dict[str, Any] | None:
    """None unless some were corrected. Corrections follow a model's doubts, and so flatter it."""
    if all(one.original is None for one in samples):
        return None
    originals = [one if one.original is None else one._replace(target=one.original) for one in samples]
    scores = gather(empty, originals, predict).scores(thresholds)
    return {scores.headline: json_value(scores.summary[scores.headline]), "images": len(samples)}


def json_value(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and np.isnan(value) else value
