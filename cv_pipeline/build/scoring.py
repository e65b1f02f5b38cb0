"""How a command scores: the scorer with its options, and what decoding knows before any tuning."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from cv_pipeline.build.factories import own_arguments, subclass
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.section import AUTO, refusal
from cv_pipeline.config.sections import Config, Scoring
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.scores import Scorer, ScoringOptions
from cv_pipeline.targets import Decoding


def scorer_class(config: Config, task: str) -> type[Scorer[Any]]:
    if config.recipe and config.recipe.scorer:
        own: type[Scorer[Any]] = subclass(config.recipe.scorer, "recipe.scorer", Scorer)
        return own
    return TASKS[task].scorer


def _named_class(scoring: Scoring, key: str, dataset: Dataset) -> int | None:
    if (name := scoring.get(key)) in (None, AUTO):
        return None
    if name not in dataset.classes:
        raise refusal(f"scoring.{key}", name, f"one of: {', '.join(dataset.classes)}")
    return dataset.classes.index(name)


def _positive(scoring: Scoring, dataset: Dataset) -> int | None:
    return _named_class(scoring, "positive", dataset) if len(dataset.classes) == 2 else None


def _background(scoring: Scoring, dataset: Dataset) -> int | None:
    if scoring.background != AUTO:
        return _named_class(scoring, "background", dataset)
    return dataset.background() if (positive := _positive(scoring, dataset)) is None else 1 - positive


def untuned_decoding(config: Config, dataset: Dataset) -> Decoding:
    background = _background(config.scoring, dataset) if len(dataset.classes) == 2 else None
    positive = _positive(config.scoring, dataset) if background is None else 1 - background
    return TASKS[dataset.task].scorer.untuned(dataset, positive)


def scorer_maker(
    config: Config, dataset: Dataset, classes: Sequence[str], *, quick: bool = False, calibrate: bool = True
) -> "partial[Scorer[Any]]":
    """A `quick` scorer leaves out what validation during training can do without."""
    options = ScoringOptions(
        ious=config.scoring.iou,
        min_precision=config.scoring.min_precision,
        min_recall=config.scoring.min_recall,
        background=_background(config.scoring, dataset),
        sigmas=() if config.scoring.sigmas == AUTO else config.scoring.sigmas,
        with_objects=not quick,
        calibrate=calibrate,
        training_means=untuned_decoding(config, dataset).means or (),
    )
    scorer = scorer_class(config, dataset.task)
    own = own_arguments(scorer, Scorer, config.recipe.arguments if config.recipe else {})
    return partial(scorer, classes, options, **own)
