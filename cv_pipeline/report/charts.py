"""Charts as paths in a 100×100 square.

The page stretches that square and sets the text round it in HTML, so the text keeps its size on any screen.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.drawing import Colour, class_colour
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.scoring.verdicts import Verdicts

_LINE_COLOURS = ("var(--accent)", "#e8890c", "#10a878")
_MUTED, _FAINT = "var(--muted)", "var(--faint)"
_MOST_FAINT_CURVES, _MOST_POINTS, _MOST_MARKED_POINTS, _BINS = 100, 1000, 30, 40
_ROOM_FOR_DIGITS = 26
"""Along the x axis on a phone."""


def css(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    whole: bool = False
    """Whether its ticks are whole numbers."""

    @classmethod
    def over(cls, title: str, values: Any, *, whole: bool = False) -> "Axis":
        known = np.asarray(values, np.float64)[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        margin = 0.03 * (high - low) or 0.5 * (1 if whole else abs(low) or 1)
        return cls(title, low - margin, high + margin, whole)

    def share(self, values: Any) -> Any:
        return 100 * (np.asarray(values, np.float64) - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each one's place in per cent, and its text. They are 1, 2 or 5 times a power of ten apart."""
        power = 10.0 ** math.floor(math.log10((self.high - self.low) / 6))
        for step in (max(factor * power, self.whole) for factor in (1, 2, 5, 10, 20, 50)):
            values = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            texts = [f"{value + 0:,.10g}" for value in values]
            if len(texts) <= 6 and sum(len(text) + 1 for text in texts) <= _ROOM_FOR_DIGITS:
                break
        return list(zip(self.share(values).round(1).tolist(), texts, strict=True))


class Series(NamedTuple):
    points: Floats
    """(N, 2)"""
    colour: str
    style: str = "line"
    """`line`, `thin`, `dotted`, `dots`, `large-dots` or `area`, as the style sheet has them."""
    name: str = ""
    """For the legend."""


class Chart(NamedTuple):
    x: Axis
    y: Axis
    series: list[Series]

    def path(self, series: Series) -> str:
        points = series.points[np.isfinite(series.points).all(1)]
        pairs = [
            f"{x:.4g} {100 - y:.4g}"
            for x, y in zip(self.x.share(points[:, 0]).round(1), self.y.share(points[:, 1]).round(1), strict=True)
        ]
        # A stroke of no length with round caps stays a circle when the square is stretched.
        return (
            "".join(f"M{pair}h0" for pair in pairs) if "dots" in series.style else "M" * bool(pairs) + "L".join(pairs)
        )


def learning_curve(epochs: Sequence[Mapping[str, float]], metrics: Sequence[str], y_title: str, kept: int) -> Chart:
    series = []
    for metric, colour in zip(metrics, _LINE_COLOURS, strict=False):
        if len(points := np.array([(epoch["epoch"], epoch[metric]) for epoch in epochs if metric in epoch])):
            series.append(Series(points, colour, name=metric))
            series += [Series(points, colour, "dots")] * (len(points) <= _MOST_MARKED_POINTS)
    x = Axis.over("epoch", [kept, *(epoch["epoch"] for epoch in epochs)], whole=True)
    y = Axis.over(y_title, [value for one in series for value in one.points[:, 1]])
    return Chart(x, y, [*series, Series(np.array([(kept, y.low), (kept, y.high)]), _MUTED, "dotted", "the epoch kept")])


def precision_recall(scores: Scores, coloured: Sequence[int]) -> Chart:
    """A curve for each class where there are scores, and a dot where the model operates."""
    lines = {index: np.column_stack([one.recall, one.precision]) for index, one in scores.curves.items()}
    others = [index for index in lines if index not in coloured][:_MOST_FAINT_CURVES]
    operating = np.nan_to_num(np.column_stack([scores.per_class[name] for name in ("recall", "precision")]))
    series = [Series(lines[index], _FAINT, "thin") for index in others]
    series += [Series(lines[index], css(class_colour(index))) for index in coloured if index in lines]
    series += [Series(operating[[i]], css(class_colour(i)), "large-dots", scores.classes[i]) for i in coloured]
    return Chart(Axis.over("recall", [0, 1]), Axis.over("precision", [0, 1]), series)


def predicted_against_true(points: Floats) -> Chart:
    """From (images, 2) true and predicted values."""
    points, x = points[~np.isnan(points.sum(1))], Axis.over("true", points)
    diagonal = Series(np.array([[x.low] * 2, [x.high] * 2]), _MUTED, "dotted")
    shown = points[:: -(-len(points) // _MOST_POINTS)]
    return Chart(x, x._replace(title="predicted"), [diagonal, Series(shown, _LINE_COLOURS[0], "dots")])


def histogram(values: Floats, x_title: str, y_title: str, *, from_zero: bool = True) -> Chart:
    counts, edges = np.histogram(values, _BINS, (0, 1.05 * values.max()) if from_zero else None)
    steps = np.column_stack([edges.repeat(2), np.pad(counts.repeat(2), 1)])
    y = Axis(y_title, 0, 1.05 * max(1, counts.max()), whole=True)
    return Chart(Axis.over(x_title, edges), y, [Series(steps, _LINE_COLOURS[0], "area")])


def trade_off(verdicts: Verdicts) -> Chart | None:
    """For images and for any parts: what other thresholds would give, and a dot at the model's own."""
    series = []
    for name, one, colour in zip(("images", "parts"), (verdicts, verdicts.by_part), _LINE_COLOURS, strict=False):
        if one and (curve := one.trade_off):
            points = 100 * np.column_stack([curve.false_rejects, curve.escapes])
            own = 100 * np.array([[one.false_rejects.share, one.escapes.share]])
            shown = np.unique(np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int))
            series += [Series(points[shown], colour), Series(own, colour, "large-dots", name)]
    return Chart(Axis.over("false rejects, %", [0, 100]), Axis.over("escapes, %", [0, 100]), series) if series else None


def label_curve(points: Floats, score: str) -> Chart:
    """From (N, 2) numbers of training images with their scores."""
    series = [Series(points, _LINE_COLOURS[0], style) for style in ("line", "dots")]
    # A level curve must not look steep.
    scores = Axis.over(score, np.append(points[:, 1], 0.9 * points[:, 1].max()))
    return Chart(Axis("training images", 0, 1.03 * points[-1, 0], whole=True), scores, series)
