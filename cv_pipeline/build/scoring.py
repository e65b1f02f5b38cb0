"""How a command scores: the scorer with its options, and what decoding knows before any tuning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cv_pipeline.build.factories import own_arguments, subclass
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.section import AUTO, refusal
from cv_pipeline.config.sections import Config, Scoring
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.scores import Scorer, ScoringOptions
from cv_pipeline.targets import Anomaly, Decoding, Instances, Label, Mask

_LEAST_GOOD_SHARE = 0.02
"""A few pictures with nothing in them do not make a data set one of good and bad parts."""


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


def good_class(scoring: Scoring, dataset: Dataset) -> int | None:
    return _background(scoring, dataset) if dataset.kind is Mask else dataset.good


def _with_verdict(decoding: Decoding, scoring: Scoring, dataset: Dataset) -> Decoding:
    """Where the data can tell good images from bad ones. Test images have no say."""
    good = good_class(scoring, dataset)
    is_asked = scoring.verdict is True or scoring.false_rejects is not None
    if good is None and dataset.kind is not Instances:
        if is_asked and dataset.kind in (Label, Mask):
            key = "data.good" if dataset.kind is Label else "scoring.background"
            raise InputError(
                f"A verdict needs the class that is no defect. Add {key}= with one of: {some(dataset.classes, 30)}."
            )
        return decoding
    if not is_asked and dataset.kind is not Anomaly:
        if scoring.verdict is False:
            return decoding
        is_good = {
            split: [not one.target.defects(dataset.classes, good) for one in dataset.splits.get(split, ())]
            for split in ("train", "val")
        }
        seen = is_good["train"] + is_good["val"]
        if len(set(is_good["val"])) < 2 or sum(seen) < _LEAST_GOOD_SHARE * len(seen):
            return decoding
    return replace(decoding, fail_threshold=0.5, good=good)


def untuned_decoding(config: Config, dataset: Dataset) -> Decoding:
    background = _background(config.scoring, dataset) if len(dataset.classes) == 2 else None
    positive = _positive(config.scoring, dataset) if background is None else 1 - background
    if positive is None and dataset.good is not None and config.scoring.verdict is not False:
        positive = 1 - dataset.good
    return _with_verdict(TASKS[dataset.task].scorer.untuned(dataset, positive), config.scoring, dataset)


def scorer_maker(
    config: Config, dataset: Dataset, classes: Sequence[str], *, quick: bool = False, calibrate: bool = True
) -> "partial[Scorer[Any]]":
    """A `quick` scorer leaves out what validation during training can do without."""
    options = ScoringOptions(
        ious=config.scoring.iou,
        min_precision=config.scoring.min_precision,
        min_recall=config.scoring.min_recall,
        false_rejects=config.scoring.false_rejects,
        background=_background(config.scoring, dataset),
        sigmas=() if config.scoring.sigmas == AUTO else config.scoring.sigmas,
        with_objects=not quick,
        calibrate=calibrate,
        training_means=TASKS[dataset.task].scorer.untuned(dataset, None).means or (),
    )
    scorer = scorer_class(config, dataset.task)
    own = own_arguments(scorer, Scorer, config.recipe.arguments if config.recipe else {})
    return partial(scorer, classes, options, **own)
