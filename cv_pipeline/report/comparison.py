"""The table and the page of `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cv_pipeline.console import counted, number, printable, table
from cv_pipeline.files import spreadsheet_text, write_csv, write_text
from cv_pipeline.report.galleries import Card, rules_of
from cv_pipeline.report.outcomes import Key, outcome_of
from cv_pipeline.report.page import templates
from cv_pipeline.report.pictures import MEDIUM, Photo, embedded, whole
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.intervals import Difference

_SHOWN_IMAGES, _MOST_DIFFERENCES = 6, 40


class Entry(NamedTuple):
    name: str
    seconds: float | None
    own_score: tuple[str, str, float | None]
    facts: Mapping[str, str]
    """Its options, and what data it had."""
    evaluation: Evaluation | None = None
    """On the images that its group shares."""
    difference: Difference | None = None
    """Its headline minus that of its group's first run."""
    is_better: bool = False

    @property
    def cells(self) -> list[str]:
        """Its score, the interval, the difference, the verdict and the seconds."""
        seconds = "n/a" if self.seconds is None else f"{self.seconds:,.0f}"
        if self.evaluation is None:
            return [number(self.own_score[2]), "", "", f"its own {self.own_score[0]} score", seconds]
        scores, gap = self.evaluation.scores, self.difference
        interval = " to ".join(map(number, self.evaluation.intervals.get(scores.headline, ())))
        verdict = (
            "" if gap is None else "within noise" if not gap.beyond_noise else "better" if self.is_better else "worse"
        )
        change = f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})" if gap else ""
        return [number(float(scores.summary[scores.headline])), interval, change, verdict, seconds]


class Group(NamedTuple):
    entries: list[Entry]
    title: str
    remark: str
    """On which images they were compared, or why they were not."""

    @property
    def rows(self) -> list[list[str]]:
        header = ["run", self.entries[0].own_score[1], "95% interval", "minus the first", "verdict", "seconds"]
        return [header, *([one.name, *one.cells] for one in self.entries)]

    @property
    def differences(self) -> list[list[str]]:
        keys = dict.fromkeys(key for one in self.entries for key in one.facts)
        rows = ([key, *(one.facts.get(key, "–") for one in self.entries)] for key in keys)
        return sorted((row for row in rows if len(set(row[1:])) > 1), key=lambda row: " labels of " in row[0])

    def text(self) -> str:
        differences = f"\nThey differ in: {', '.join(row[0] for row in self.differences[:12])}" * bool(self.differences)
        return f"\n{self.title}\n{self.remark}\n{table(self.rows)}{differences}{', …' * (len(self.differences) > 12)}"


class _Changes(NamedTuple):
    name: str
    parts: list[tuple[str, list[Card]]]
    legend: list[Key]


def _changes(first: Entry, other: Entry) -> _Changes:
    """The images on which `other` does better and worse than `first`, the largest changes first."""
    assert first.evaluation and other.evaluation
    sides, legend = {first.name: first.evaluation, other.name: other.evaluation}, list[Key]()
    dataset, samples = first.evaluation.dataset, first.evaluation.samples
    gains = first.evaluation.scores.badness - other.evaluation.scores.badness

    def card(image: int) -> Card:
        photo, truth, pictures, notes = Photo.of(dataset.root, samples[image], MEDIUM), samples[image].target, [], []
        for name, evaluation in sides.items():
            prediction, scores = evaluation.shown([image])[image], evaluation.scores
            if truth.spatial:
                outcome, picture = outcome_of(prediction, truth, rules_of(evaluation)), photo.view(MEDIUM)
                outcome.draw(picture, whole(photo.size))
                pictures.append(embedded(picture, name))
                legend[:] = outcome.legend
            notes.append(f"{name}: {prediction.text(scores.classes) or scores.describe_badness(scores.badness[image])}")
        labelled = [f"labelled: {truth.text(dataset.classes)}"] * (not truth.spatial)
        return Card(pictures or [embedded(photo.plain())], [*labelled, *notes], [samples[image].name])

    parts = []
    for word, signed in (("Better", gains), ("Worse", -gains)):
        changed = [image for image in np.argsort(-signed, kind="stable").tolist() if signed[image] > 0]
        if not dataset.kind.spatial and first.evaluation.scores.points is None:
            # A wrong answer that is only surer, or less sure, has not changed.
            wrong = [one.scores.badness[changed] > 0 for one in sides.values()]
            changed = [image for image, is_same in zip(changed, wrong[0] == wrong[1], strict=True) if not is_same]
        parts.append((f"{word} on {counted(len(changed), 'image')}", list(map(card, changed[:_SHOWN_IMAGES]))))
    return _Changes(other.name, parts, legend)


def write_comparison(groups: Sequence[Group], folder: Path) -> None:
    """`comparison.csv`, and `report.html`, whose pictures set each group's last run against its first."""
    rows: list[list[object]] = [
        ["run", "metric", "score", "low", "high", "images", "difference", "beyond_noise", "seconds"]
    ]
    for name, seconds, own, _, evaluation, gap, _ in (one for group in groups for one in group.entries):
        shared: list[object] = [""] * 4
        if evaluation:
            interval = evaluation.intervals.get(own[1], ("", ""))
            shared = [evaluation.scores.summary[evaluation.scores.headline], *interval, len(evaluation.samples)]
        rows.append(
            [spreadsheet_text(name), own[1], *shared, *((gap.value, gap.beyond_noise) if gap else ("", "")), seconds]
        )
    write_csv(folder / "comparison.csv", rows)
    changes = [_changes(one.entries[0], one.entries[-1]) if one.entries[0].evaluation else None for one in groups]
    page = (
        templates()
        .get_template("comparison.html")
        .render(groups=zip(groups, changes, strict=True), most=_MOST_DIFFERENCES)
    )
    write_text(folder / "report.html", printable(page))
