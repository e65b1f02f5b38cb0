"""What `evaluate` scores: a model, or a file of predictions. Both answer in the classes of the data set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.build.scoring import good_class, scorer_maker, untuned_decoding
from cv_pipeline.config.sections import Config
from cv_pipeline.data.loading.pack import Pack, open_pack
from cv_pipeline.data.loading.prepared import THUMBNAILS
from cv_pipeline.errors import InputError
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.records import Dataset
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.gathering import (
    Predict,
    gather,
    remembering,
    score_with_excluded,
    score_with_original_labels,
    tuned_ahead,
)
from cv_pipeline.scoring.prediction_files import PredictionLines, box_notes, read_predictions
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.scoring.verdicts import Verdicts, with_fail_threshold
from cv_pipeline.targets import Decoding, Instances, Label, Mask, Target


@dataclass(frozen=True)
class Candidate(ABC):
    classes: list[str]
    decoding: Decoding
    cache_dir: Path

    @abstractmethod
    def pack(self, dataset: Dataset, split: str) -> Pack: ...

    @abstractmethod
    def predictions(self, dataset: Dataset, split: str, pack: Pack) -> Predict:
        """In its own `classes`."""

    def notes(self, predict: Predict, pack: Pack) -> list[str]:
        return []

    def _verdicts(
        self, config: Config, dataset: Dataset, own: Predict, pack: Pack, scorer: Scorer[Any]
    ) -> Verdicts | None:
        good = None if self.decoding.good is None else scorer.classes.index(self.classes[self.decoding.good])
        return Verdicts.of(scorer, pack.samples, replace(self.decoding, good=good))

    def retuned(self, config: Config, dataset: Dataset) -> Self:
        """With thresholds that meet the wish among the `scoring.*` options on the validation split."""
        if "val" not in dataset.splits:
            raise InputError(f"Thresholds are chosen on a validation split, and {dataset.root} has none to spare.")
        pack = self.pack(dataset, "val")
        decoding = untuned_decoding(config, dataset) if self.decoding == Decoding() else self.decoding
        if config.scoring.positive in self.classes and decoding.positive is not None:
            decoding = replace(decoding, positive=self.classes.index(config.scoring.positive))
        new_index = np.array([self.classes.index(name) if name in self.classes else -1 for name in dataset.classes])
        samples = [one._replace(target=one.target.renumbered(new_index, len(self.classes))) for one in pack.samples]
        rows = [row for row, one in enumerate(samples) if not (isinstance(one.target, Label) and one.target.index < 0)]
        on_pack, samples = self.predictions(dataset, "val", pack), [samples[row] for row in rows]

        def predict(images: Iterable[int]) -> Iterator[Target]:
            for prediction in on_pack(rows[image] for image in images):
                if not prediction.spatial and getattr(prediction, "scores", None) is None:
                    raise InputError("Thresholds need scores, and these predictions have none.")
                yield prediction

        scorer = scorer_maker(config, dataset, self.classes, quick=True, calibrate=False)()
        decoding = tuned_ahead(scorer, decoding, samples, predict)
        if dataset.kind is not Mask or decoding.fail_threshold is not None:
            decoding = with_fail_threshold(gather(scorer, samples, predict).tune(decoding), scorer, samples)
        return replace(self, decoding=decoding)

    def _in_classes(self, predict: Predict, classes: list[str]) -> Predict:
        new_index = self._places_in(classes)
        if self.classes == classes:
            return predict
        return lambda images: (one.renumbered(new_index, len(classes)) for one in predict(images))

    def _places_in(self, classes: list[str]) -> Integers:
        index_of = {name: index for index, name in enumerate(classes)}
        return np.array([index_of[name] for name in self.classes])

    def evaluation(self, config: Config, dataset: Dataset, split: str, pack: Pack, classes: list[str]) -> Evaluation:
        """`classes` are the data set's, followed by those that only a model has."""
        thresholds: Floats = np.full(len(classes), -np.inf)
        thresholds[self._places_in(classes)] = self.decoding.class_thresholds(len(self.classes))
        own = self.predictions(dataset, split, pack)
        predict = remembering(self._in_classes(own, classes))
        notes, new_scorer = self.notes(predict, pack), scorer_maker(config, dataset, classes)
        scorer, with_excluded = gather(new_scorer(), pack.samples, predict), None
        if split != "train" and split in (excluded := dataset.of_excluded(split)).splits:
            left_out = self.pack(excluded, split)
            try:
                on_excluded = self._in_classes(self.predictions(excluded, split, left_out), classes)
            except InputError:
                notes.append("The images that data.exclude left out have no predictions, so the score may flatter.")
            else:
                with_excluded = score_with_excluded(scorer, new_scorer(), thresholds, left_out.samples, on_excluded)
        original = score_with_original_labels(new_scorer(), thresholds, pack.samples, predict)
        verdicts = self._verdicts(config, dataset, own, pack, scorer)
        return Evaluation(
            dataset,
            split,
            scorer.scores(thresholds),
            predict,
            thresholds,
            with_excluded=with_excluded,
            with_original_labels=original,
            notes=notes,
            verdicts=verdicts,
        )


@dataclass(frozen=True)
class ModelCandidate(Candidate):
    model: Predictor

    @property
    def predictor(self) -> Predictor:
        return Predictor(replace(self.model.card, decoding=self.decoding), self.model.backend)

    def pack(self, dataset: Dataset, split: str) -> Pack:
        samples = [one._replace(rendering=self.model.card.rendering) for one in dataset.splits[split]]
        return open_pack(dataset.root, samples, self.model.card.resize, self.cache_dir)

    def predictions(self, dataset: Dataset, split: str, pack: Pack) -> Predict:
        return partial(self.predictor.on_pack, pack)


@dataclass(frozen=True)
class FileCandidate(Candidate):
    path: Path

    def pack(self, dataset: Dataset, split: str) -> Pack:
        return open_pack(dataset.root, dataset.splits[split], THUMBNAILS, self.cache_dir)

    def predictions(self, dataset: Dataset, split: str, pack: Pack) -> Predict:
        return read_predictions(self.path, dataset, split, pack.samples)

    def _verdicts(
        self, config: Config, dataset: Dataset, own: Predict, pack: Pack, scorer: Scorer[Any]
    ) -> Verdicts | None:
        """The file's own, unless a threshold is asked for."""
        if self.decoding.fail_threshold is not None:
            return super()._verdicts(config, dataset, own, pack, scorer)
        good = good_class(config.scoring, dataset)
        can_judge = good is not None or dataset.kind is Instances
        if not (can_judge and isinstance(own, PredictionLines) and own.has_verdicts):
            return None
        return Verdicts.given(*own.verdicts(), pack.samples, scorer.classes, Decoding(good=good))

    def notes(self, predict: Predict, pack: Pack) -> list[str]:
        has_boxes = isinstance(pack.samples[0].target, Instances)
        return box_notes(self.path, predict(range(len(pack))), pack.samples) if has_boxes else []


def candidate_for(source: Predictor | Path, config: Config, dataset: Dataset, cache_dir: Path) -> Candidate:
    candidate: Candidate
    if isinstance(source, Predictor):
        candidate = ModelCandidate(
            source.card.classes, source.card.decoding.at_threshold(config.threshold), cache_dir, source
        )
    else:
        # All that a file lists counts, unless a threshold is asked for. A mask in a file has no scores to set one on.
        is_cut = config.threshold != "auto" and dataset.kind is not Mask
        decoding = untuned_decoding(config, dataset).at_threshold(config.threshold) if is_cut else Decoding()
        candidate = FileCandidate(dataset.classes, decoding, cache_dir, source)
    # A config file may hold a minimum that does not apply.
    has_thresholds = candidate.decoding.thresholds or candidate.decoding.positive is not None
    has_thresholds = has_thresholds or candidate.decoding.fail_threshold is not None
    if isinstance(source, Path) and dataset.kind is not Mask:
        has_thresholds = untuned_decoding(config, dataset).at_threshold(0.5).thresholds is not None
    can_tune = has_thresholds and config.threshold == "auto" and config.split != "all"
    return candidate.retuned(config, dataset) if config.scoring.has_minimum and can_tune else candidate
