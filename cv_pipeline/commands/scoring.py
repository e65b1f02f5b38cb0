"""How a command scores: the scorer with its options, and what decoding knows before any tuning."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cv_pipeline.commands.building import subclass
from cv_pipeline.commands.settings import AUTO, Settings
from cv_pipeline.errors import InputError
from cv_pipeline.records import Dataset
from cv_pipeline.scoring import SCORERS
from cv_pipeline.scoring.scores import Scorer, ScoringOptions
from cv_pipeline.targets import Boxes, Decoding, Label, Mask, Tags, Values


def scorer_class(settings: Settings, task: str) -> type[Scorer[Any]]:
    if "recipe" in settings.values and settings.is_set("recipe.scorer"):
        own: type[Scorer[Any]] = subclass(settings, "recipe.scorer", Scorer)
        return own
    return SCORERS[task]


def _named_class(settings: Settings, key: str, dataset: Dataset) -> int | None:
    return dataset.classes.index(settings.choice(key, dataset.classes)) if settings.is_set(key) else None


def _background(settings: Settings, dataset: Dataset) -> int | None:
    if settings["scoring.background"] != AUTO:
        return _named_class(settings, "scoring.background", dataset)
    if len(dataset.classes) == 2 and (positive := _named_class(settings, "scoring.positive", dataset)) is not None:
        return 1 - positive
    return dataset.background()


def scorer_maker(
    settings: Settings, dataset: Dataset, classes: Sequence[str], *, quick: bool = False
) -> Callable[[], Scorer[Any]]:
    """A `quick` scorer leaves out what validation during training can do without."""
    precision, recall = (
        settings.number(key, 0, 1) if settings.is_set(key) else None
        for key in ("scoring.min_precision", "scoring.min_recall")
    )
    if precision is not None and recall is not None:
        raise InputError(
            "Give scoring.min_precision or scoring.min_recall, not both: one threshold cannot promise both."
        )
    options = ScoringOptions(
        ious=settings.numbers("scoring.iou", 0.01, 1),
        min_precision=precision,
        min_recall=recall,
        background=_background(settings, dataset),
        with_objects=not quick,
        training_means=untuned_decoding(settings, dataset).means or (),
    )
    return partial(scorer_class(settings, dataset.task), classes, options)


def untuned_decoding(settings: Settings, dataset: Dataset) -> Decoding:
    """From the training split, or else the first that there is."""
    if dataset.kind is Values:
        values = np.ma.masked_invalid(dataset.values(next(iter(dataset.splits))))
        means, deviations = values.mean(0).filled(0), values.std(0).filled(0)
        # A constant target is then learnt as 0, and predicted to within a thousandth.
        deviations = np.where(deviations > 1e-7 * np.abs(means), deviations, 1e-3 * np.maximum(np.abs(means), 1e-3))
        return Decoding(means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))
    if dataset.kind in (Label, Mask) and len(dataset.classes) == 2:
        if (other := _background(settings, dataset)) is not None:
            return Decoding(positive=1 - other)
        named = _named_class(settings, "scoring.positive", dataset)
        return Decoding(positive=dataset.rarest_class() if named is None else named)
    return Decoding(thresholds=(0.5,) * len(dataset.classes) if dataset.kind in (Boxes, Tags) else None)
