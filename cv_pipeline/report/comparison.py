"""The table and the page of `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cv_pipeline.console import counted, number, printable, table
from cv_pipeline.files import spreadsheet_text, write_csv, write_text
from cv_pipeline.records import OwnScore
from cv_pipeline.report.galleries import Card, rules_of
from cv_pipeline.report.outcomes import Key, outcome_of
from cv_pipeline.report.page import templates
from cv_pipeline.report.pictures import MEDIUM, Photo, embedded, whole
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.intervals import Difference
from cv_pipeline.scoring.verdicts import RATES, percent

_SHOWN_IMAGES, _MOST_DIFFERENCES, _MOST_PRINTED = 6, 40, 10
_COLUMNS = (
    *("run", "metric", "score", "low", "high", "images"),
    *("difference", "difference_low", "difference_high", "verdict", "seconds"),
    *RATES,
)


def _verdict(difference: Difference | None, *, lower_is_better: bool) -> str:
    if difference is None:
        return ""
    if not difference.beyond_noise:
        return "within noise"
    return "better" if (difference.value < 0) == lower_is_better else "worse"


class Entry(NamedTuple):
    name: str
    seconds: float | None
    own_score: OwnScore
    facts: Mapping[str, str]
    """Its options, and what data it had."""
    evaluation: Evaluation | None = None
    """On the images that its group shares."""
    differences: Mapping[str, Difference] = {}
    """Its scores minus those of its group's first run."""
    lower_is_better: bool = False

    @property
    def difference(self) -> Difference | None:
        return self.differences.get(self.evaluation.scores.headline) if self.evaluation else None

    @property
    def rates(self) -> list[float | None]:
        """As in `RATES`."""
        known = self.evaluation.verdicts.summary() if self.evaluation and self.evaluation.verdicts else {}
        return [known.get(name) for name in RATES]

    @property
    def rate_cells(self) -> list[str]:
        if not (counted := self.evaluation and self.evaluation.verdicts):
            return ["n/a"] * len(RATES)
        verdicts = (_verdict(self.differences.get(name), lower_is_better=True) for name in RATES)
        return [
            "n/a"
            if rate.share is None
            else f"{percent(rate.share)} ({rate.mistakes:,} of {rate.of:,})" + f", {verdict}" * bool(verdict)
            for rate, verdict in zip((counted.escapes, counted.false_rejects), verdicts, strict=True)
        ]

    @property
    def score(self) -> tuple[float | None, Sequence[float]]:
        """With its interval."""
        if self.evaluation is None:
            return self.own_score.value, self.own_score.interval
        scores = self.evaluation.scores
        return float(scores.summary[scores.headline]), self.evaluation.intervals.get(scores.headline, ())

    @property
    def verdict(self) -> str:
        if self.evaluation is None:
            return f"its own {self.own_score.split} score"
        return _verdict(self.difference, lower_is_better=self.lower_is_better)

    @property
    def cells(self) -> list[str]:
        (value, interval), gap = self.score, self.difference
        change = f"{gap.value:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})" if gap else ""
        seconds = "n/a" if self.seconds is None else f"{self.seconds:,.0f}"
        return [self.name, number(value), " to ".join(map(number, interval)), change, self.verdict, seconds]

    @property
    def csv_row(self) -> list[object]:
        (value, interval), gap = self.score, self.difference
        return [
            *(spreadsheet_text(self.name), self.own_score.name, value, *(interval or ("", ""))),
            len(self.evaluation.samples) if self.evaluation else "",
            *((gap.value, gap.low, gap.high) if gap else ("", "", "")),
            *(self.verdict, self.seconds),
            *self.rates,
        ]


class Group(NamedTuple):
    entries: list[Entry]
    title: str
    remark: str
    """On which images they were compared, or why they were not."""

    @property
    def rows(self) -> list[list[str]]:
        header = ["run", self.entries[0].own_score.name, "95% interval", "minus the first", "verdict", "seconds"]
        if all(rate is None for one in self.entries for rate in one.rates):
            return [header, *(one.cells for one in self.entries)]
        return [[*header, "escapes", "false rejects"], *(one.cells + one.rate_cells for one in self.entries)]

    @property
    def differences(self) -> list[list[str]]:
        keys = dict.fromkeys(key for one in self.entries for key in one.facts)
        rows = ([key, *(one.facts.get(key, "–") for one in self.entries)] for key in keys)
        return sorted((row for row in rows if len(set(row[1:])) > 1), key=lambda row: " labels of " in row[0])

    def text(self) -> str:
        lines = [f"  {key}: {', '.join(values)}" for key, *values in self.differences[:_MOST_PRINTED]]
        lines += [f"  and {len(self.differences) - len(lines):,} more"] * (len(self.differences) > len(lines))
        return "\n".join(["", self.title, self.remark, table(self.rows), *["They differ in"] * bool(lines), *lines])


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
    write_csv(folder / "comparison.csv", [_COLUMNS, *(one.csv_row for group in groups for one in group.entries)])
    changes = [_changes(one.entries[0], one.entries[-1]) if one.entries[0].evaluation else None for one in groups]
    page = (
        templates()
        .get_template("comparison.html")
        .render(groups=zip(groups, changes, strict=True), most=_MOST_DIFFERENCES)
    )
    write_text(folder / "report.html", printable(page))
