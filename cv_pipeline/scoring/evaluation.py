"""A scored split: its scores with their intervals, and the way back to each image's prediction."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.console import counted, number, progress_bar, say, table
from cv_pipeline.files import spreadsheet_text, write_csv, write_json
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring.intervals import Difference, intervals
from cv_pipeline.scoring.scores import Scorer, Scores
from cv_pipeline.targets import Target

Predict = Callable[[Iterable[int]], Iterator[Target]]
"""From images' numbers in a split to their predictions, before any threshold."""


def gather(scorer: Scorer[Any], samples: Sequence[Sample], predict: Predict) -> Scorer[Any]:
    with progress_bar("Scoring", len(samples), unit=" images") as bar:
        for image, prediction in enumerate(predict(range(len(samples)))):
            scorer.add(image, prediction, samples[image].target)
            bar.update()
    return scorer


def remembering(predict: Predict) -> Predict:
    """For tiles, where predicting an image again only to show it would take long."""
    kept: dict[int, Target] = {}

    def remembered(images: Iterable[int]) -> Iterator[Target]:
        for image in images:
            if (prediction := kept.get(image)) is None:
                prediction = next(predict([image]))
                kept[image] = prediction.compact()
            yield prediction

    return remembered


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and np.isnan(value) else value


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: str
    scores: Scores
    predict: Predict
    thresholds: Floats
    differences: dict[str, Difference] = field(default_factory=dict)
    """These scores minus another model's."""

    @property
    def samples(self) -> list[Sample]:
        return self.dataset.splits[self.split]

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return intervals(self.scores)

    @cached_property
    def without_copies(self) -> dict[str, Any] | None:
        """The headline score without the images that are also training images, if there are any."""
        trained_on = {sample.picture for sample in self.dataset.splits.get("train", [])}
        fresh = np.flatnonzero([sample.picture not in trained_on for sample in self.samples])
        if self.split == "train" or len(fresh) == len(self.samples):
            return None
        score = self.scores.statistic(fresh)(np.ones(len(fresh)))[self.scores.headline] if len(fresh) else None
        return {self.scores.headline: _plain(score), "images": len(fresh)}

    @cached_property
    def doubt(self) -> str | None:
        """A sentence, if the interval of a score reaches down to what guessing gives."""
        name, guessed = self.scores.guessing or ("", np.nan)
        if name not in self.intervals or not self.intervals[name][0] <= guessed:
            return None
        return (
            f"This model is no better than guessing, as far as {counted(len(self.samples), f'{self.split} image')} can "
            f"tell: its {name} is {number(self.scores.summary[name])}, and guessing gives {number(guessed)}."
        )

    def worst(self, count: int) -> list[int]:
        """The images with the most wrong. Whole-image classes take turns, so that one failure does not fill all."""
        badness, turns = self.scores.badness, Counter[tuple[int, ...]]()
        ranked: list[tuple[int, int, int]] = []
        for image in np.argsort(-badness, kind="stable")[: min(np.count_nonzero(badness), 4 * count)].tolist():
            classes = tuple(self.samples[image].target.counts()) if self.dataset.kind.croppable else ()
            turns[classes] += 1
            ranked.append((turns[classes], len(ranked), image))
        return [image for *_, image in sorted(ranked)[:count]]

    def shown(self, images: Sequence[int]) -> list[Target]:
        """The predictions for these images as a user would get them."""
        return [prediction.confident(self.thresholds) for prediction in self.predict(images)]

    def per_class(self) -> dict[str, dict[str, Any]]:
        columns = self.scores.per_class
        return {
            name: {key: _plain(column[i]) for key, column in columns.items()}
            for i, name in enumerate(self.scores.classes)
        }

    def to_json(self) -> dict[str, Any]:
        scores = self.scores
        extras = {
            "errors": scores.errors,
            "no_better_than_guessing": self.doubt is not None,
            "without_training_copies": self.without_copies,
            "difference": {
                name: {**one._asdict(), "beyond_noise": one.beyond_noise} for name, one in self.differences.items()
            },
        }
        return {
            **{name: _plain(value) for name, value in scores.summary.items()},
            "images": len(self.samples),
            **scores.settings,
            "intervals": self.intervals,
            **{name: value for name, value in extras.items() if value},
            "per_class": self.per_class(),
            **(
                {}
                if scores.confusion is None
                else {"confusion": {"classes": list(scores.classes), "matrix": scores.confusion.tolist()}}
            ),
        }

    def headline_text(self) -> str:
        parts: list[str] = []
        for name, (low, high) in self.intervals.items():
            parts.append(
                f"{name} {number(self.scores.summary[name])}"
                + ("" if parts else f" (95%: {number(low)} to {number(high)})")
            )
        text = f"{self.split}, {len(self.samples):,} images: {', '.join(parts) or 'nothing is labelled'}"
        summary, counts = self.scores.summary, self.scores.settings
        if "object_recall" in summary:
            names = [
                name for name in ("foreground_iou", "object_precision", "object_recall") if not np.isnan(summary[name])
            ]
            parts = [f"{name} {summary[name]:.3f}" for name in names]
            if counts["empty_images"]:
                parts.append(
                    f"false alarms in {counts['false_alarm_images']:,} of {counts['empty_images']:,} empty images"
                )
            text += f"\n  {', '.join(parts)}" * bool(parts)
        if rest := self.without_copies:
            text += (
                f"\n  without copies of training images ({rest['images']:,} left): {number(rest[self.scores.headline])}"
            )
        return text

    def table_text(self, most_rows: int = 40) -> str:
        rows = list(self.per_class().items())
        header = [f"{self.split} split", self.dataset.kind.unit, *list(self.scores.per_class)[1:]]
        note = ""
        if len(rows) > most_rows:
            note = f"\nThese are the {most_rows} weakest of {len(rows)} classes; metrics.json has all."
            rows = sorted(rows, key=lambda row: 2 if (score := row[1][self.scores.weakness]) is None else score)[
                :most_rows
            ]
        return table([header, *([name, *map(number, values.values())] for name, values in rows)]) + note


def write_results(evaluations: Mapping[str, Evaluation], folder: Path) -> dict[str, Any]:
    """Write `metrics.json` and `suspects.csv`, and return the metrics."""
    metrics = {split: evaluation.to_json() for split, evaluation in evaluations.items()}
    write_json(folder / "metrics.json", metrics)
    rows: list[list[object]] = [["split", "image", "label", "prediction", "confidence"]]
    for split, evaluation in evaluations.items():
        classes = evaluation.scores.classes
        for image, confidence, label, prediction in evaluation.scores.suspects:
            names = (
                evaluation.samples[image].name,
                *("" if one is None else classes[one] for one in (label, prediction)),
            )
            rows.append([split, *map(spreadsheet_text, names), round(confidence, 4)])
    write_csv(folder / "suspects.csv", rows)
    return metrics


def show_scores(evaluations: Mapping[str, Evaluation]) -> None:
    say(f"\n{list(evaluations.values())[-1].table_text()}\n")
    for evaluation in evaluations.values():
        say(evaluation.headline_text())
    if evaluation.doubt:
        say(evaluation.doubt)
