"""A scored split: its scores with their intervals, and the way back to each image's prediction."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.console import counted, number
from cv_pipeline.data.dataset.leaks import leaks
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring.findings import Cost, Example, heaviest_first
from cv_pipeline.scoring.gathering import Predict, json_value
from cv_pipeline.scoring.intervals import Difference, Intervals, intervals, paired_differences
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.scoring.verdicts import Verdicts
from cv_pipeline.targets import Target

SIDE_SCORES = {
    "without_training_copies": "without the images that the model has seen, or copies of them",
    "without_training_relatives": "without relatives of training images",
    "with_excluded": "with the images that data.exclude left out",
    "with_original_labels": "with the labels as they were before data.corrections",
}
_LEAST_COST = 5e-4


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: str
    scores: Scores
    predict: Predict
    thresholds: Floats
    _: KW_ONLY
    differences: dict[str, Difference] = field(default_factory=dict)
    """These scores minus another model's."""
    with_excluded: dict[str, Any] | None = None
    """The headline score and the number of images, had `data.exclude` left none out."""
    with_original_labels: dict[str, Any] | None = None
    notes: Sequence[str] = ()
    verdicts: Verdicts | None = None

    @property
    def samples(self) -> list[Sample]:
        return self.dataset.splits[self.split]

    @cached_property
    def clusters(self) -> list[str]:
        return [sample.cluster for sample in self.samples]

    @cached_property
    def _intervals(self) -> Intervals:
        return intervals(self.scores, self.clusters)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self._intervals.summary

    @property
    def evidence(self) -> str:
        """What the intervals rest on."""
        images, groups = counted(len(self.samples), "image"), len(set(self.clusters))
        return images + f" in {counted(groups, 'group')}" * (groups < len(self.samples))

    def _without(self, left_out: Sequence[bool]) -> dict[str, Any] | None:
        if not any(left_out):
            return None
        weights = 1 - np.array(left_out, np.float64)
        # A scorer of the user's own may have a headline that cannot be resampled.
        scores = (self.scores.statistic(weights if weights.any() else 1 - weights)).summary
        name = self.scores.headline if self.scores.headline in scores else next(iter(scores))
        return {name: json_value(scores[name]) if weights.any() else None, "images": int(weights.sum())}

    @cached_property
    def side_scores(self) -> dict[str, dict[str, Any]]:
        """The headline score on fewer images or more, by the keys of `SIDE_SCORES`."""
        copies, relatives = leaks(self.dataset, self.split)
        found = {
            "without_training_copies": self._without(copies),
            "without_training_relatives": self._without(relatives) if relatives != copies else None,
            "with_excluded": self.with_excluded,
            "with_original_labels": self.with_original_labels,
        }
        return {key: scores for key, scores in found.items() if scores}

    @property
    def side_sentences(self) -> list[str]:
        return [
            f"{SIDE_SCORES[key]} (scored on {counted(images, 'image')}): {name} {number(score)}"
            for key, ((name, score), (_, images)) in ((key, one.items()) for key, one in self.side_scores.items())
        ]

    @property
    def cautions(self) -> list[str]:
        """Sentences on what the headline hides."""
        false_boxes = int(self.scores.settings.get("false_boxes_outside_map", 0))
        outside = f"mAP leaves out {counted(false_boxes, 'false box')} of classes that have no examples in this split."
        unmeasured = self.verdicts.unmeasured if self.verdicts else None
        return [*self.notes, *[outside] * bool(false_boxes), *filter(None, [self.doubt, unmeasured])]

    @cached_property
    def doubt(self) -> str | None:
        """A sentence, if the interval of a score reaches down to what guessing gives."""
        name, guessed = self.scores.guessing or ("", np.nan)
        if name not in self.intervals or not self.intervals[name][0] <= guessed:
            return None
        return (
            f"This model is no better than guessing, as far as {self.evidence} of the {self.split} split can "
            f"tell: its {name} of {number(self.scores.summary[name])} may be as low as "
            f"{number(self.intervals[name][0])}, and guessing gives {number(guessed)}."
        )

    def minus(self, other: "Evaluation", clusters: Sequence[str | None]) -> dict[str, Difference]:
        """On the same images, of which those with no cluster do not count."""
        rates = self.verdicts.differences(other.verdicts, clusters) if self.verdicts and other.verdicts else {}
        return paired_differences(self.scores, other.scores, clusters) | rates

    def worst(self, count: int) -> list[int]:
        """The images with the most wrong. Whole-image classes take turns, so that one failure does not fill all."""
        badness, turns = self.scores.badness, Counter[tuple[int, ...]]()
        ranked: list[tuple[int, int, int]] = []
        for image in np.argsort(-badness, kind="stable")[: min(np.count_nonzero(badness), 4 * count)].tolist():
            classes = tuple(self.samples[image].target.counts()) if self.dataset.kind.croppable else ()
            turns[classes] += 1
            ranked.append((turns[classes], len(ranked), image))
        return [image for *_, image in sorted(ranked)[:count]]

    def shown(self, images: Iterable[int]) -> dict[int, Target]:
        """The predictions for these images as a user would get them."""
        images = list(dict.fromkeys(images))
        return {image: one.confident(self.thresholds) for image, one in zip(images, self.predict(images), strict=True)}

    @cached_property
    def suspects(self) -> list[Example]:
        return heaviest_first(self.scores.suspects())

    @cached_property
    def costs(self) -> list[Cost]:
        """The highest of each cause, highest first."""
        ranked = sorted((one for one in self.scores.costs() if one.amount > _LEAST_COST), key=lambda one: one.amount)
        highest = {one.cause: one for one in ranked if one.cause != "class" or len(self.scores.classes) > 1}
        return sorted(highest.values(), key=lambda one: -one.amount)

    @property
    def background(self) -> str | None:
        return None if self.scores.background is None else self.scores.classes[self.scores.background]

    def per_class(self) -> dict[str, dict[str, Any]]:
        columns = self.scores.per_class
        return {
            name: {key: json_value(column[i]) for key, column in columns.items()}
            for i, name in enumerate(self.scores.classes)
        }

    def per_point(self) -> dict[str, dict[str, Any]]:
        return {name: {key: json_value(one) for key, one in row.items()} for name, row in self.scores.per_point.items()}

    def per_class_intervals(self) -> dict[str, dict[str, list[float]]]:
        columns = self._intervals.per_class
        return {
            name: {key: column[i].tolist() for key, column in columns.items() if np.isfinite(column[i]).all()}
            for i, name in enumerate(self.scores.classes)
        }

    def to_json(self) -> dict[str, Any]:
        scores = self.scores
        extras = {
            "errors": scores.errors,
            "background": self.background,
            "per_point": self.per_point(),
            "verdict": self.verdicts and self.verdicts.to_json(),
            "no_better_than_guessing": self.doubt is not None,
            **self.side_scores,
            "notes": list(self.notes),
            "difference": {
                name: {**one._asdict(), "beyond_noise": one.beyond_noise} for name, one in self.differences.items()
            },
        }
        return {
            **{name: json_value(value) for name, value in scores.summary.items()},
            "images": len(self.samples),
            **scores.settings,
            "groups": len(set(self.clusters)),
            "intervals": self.intervals,
            "per_class_intervals": self.per_class_intervals(),
            **{name: value for name, value in extras.items() if value},
            "per_class": self.per_class(),
            **(
                {}
                if scores.confusion is None
                else {"confusion": {"classes": list(scores.classes), "matrix": scores.confusion.tolist()}}
            ),
        }

    def for_card(self) -> dict[str, Any] | None:
        """As `ModelCard.score`. Without the images that the model has seen, where the split holds any."""
        name, unseen = self.scores.headline, self.side_scores.get("without_training_copies")
        value, images = (
            (unseen.get(name), unseen["images"]) if unseen else (self.scores.summary[name], len(self.samples))
        )
        if self.split == "train" or (value := json_value(value)) is None:
            return None
        interval = None if unseen else self.intervals.get(name)
        return {
            "name": name,
            "value": value,
            "interval": interval and [*interval],
            "split": self.split,
            "images": images,
        }
