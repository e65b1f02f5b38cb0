"""Charts for the page, as data URLs. Class names stay in the HTML around them, so no user's text gets in here."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cv_pipeline.arrays import Floats
from cv_pipeline.report.pictures import css_colour, data_url
from cv_pipeline.scoring.scores import Scores

LINE_COLOURS = ("#2563eb", "#f59e0b", "#10b981")
_MUTED = "#64748b"
_MOST_GREY_CURVES = 100
_MOST_POINTS = 1000
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": _MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eef2f6",
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "legend.frameon": False,
}


@contextmanager
def _axes(x_label: str, y_label: str, height: float = 3.0) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        axes = Figure(figsize=(5.2, height)).add_axes((0.115, 0.45 / height, 0.865, 1 - 0.55 / height))
        axes.set(xlabel=x_label, ylabel=y_label)
        yield axes


def _url(axes: Axes) -> str:
    content, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(content, format="svg", transparent=True, metadata={"Date": None})
    return data_url(content.getvalue(), "image/svg+xml")


def learning_curve(epochs: Sequence[Mapping[str, float]], metrics: Sequence[str], y_label: str, best_epoch: int) -> str:
    with _axes("epoch", y_label) as axes:
        for metric, colour in zip(metrics, LINE_COLOURS, strict=False):
            if points := [(epoch["epoch"], epoch[metric]) for epoch in epochs if metric in epoch]:
                axes.plot(
                    *zip(*points, strict=True),
                    color=colour,
                    label=metric,
                    marker="o" if len(points) <= 30 else "",
                    markersize=3,
                )
        axes.axvline(best_epoch, color=_MUTED, linestyle=":", linewidth=1, label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(loc="upper right" if y_label in ("loss", "error") else "lower right")
        return _url(axes)


def precision_recall(scores: Scores, coloured: Sequence[int]) -> str:
    """A curve for each class where there are scores, and a dot where the model operates."""
    with _axes("recall", "precision", 4.0) as axes:
        for index in [index for index in scores.curves if index not in coloured][:_MOST_GREY_CURVES]:
            axes.plot(*scores.curves[index], color="#dbe2ea", linewidth=0.6)
        for index in coloured:
            if index in scores.curves:
                axes.plot(*scores.curves[index], color=css_colour(index), linewidth=1.5)
        recall, precision = (np.nan_to_num(scores.per_class[name][list(coloured)]) for name in ("recall", "precision"))
        axes.scatter(
            recall, precision, c=list(map(css_colour, coloured)), edgecolors="#0f172a", linewidths=0.7, zorder=3, s=36
        )
        axes.set(xlim=(-0.01, 1.02), ylim=(-0.01, 1.03))
        return _url(axes)


def predicted_against_true(points: Floats) -> str:
    """From (images, 2) true and predicted values."""
    with _axes("true", "predicted", 4.0) as axes:
        points = points[~np.isnan(points.sum(1))]
        shown = points[:: -(-len(points) // _MOST_POINTS)]
        axes.plot(*[[points.min(), points.max()]] * 2, color=_MUTED, linestyle=":", linewidth=1)
        axes.plot(*shown.T, "o", color=LINE_COLOURS[0], markersize=4, alpha=0.55, markeredgewidth=0)
        return _url(axes)


def heat_map(shares: Floats) -> str:
    with _axes("predicted class", "true class", 5.0) as axes:
        # The square root keeps rare confusions visible.
        axes.imshow(
            np.sqrt(shares),
            cmap="Blues",
            vmin=0,
            vmax=1,
            interpolation="none" if len(shares) <= 1000 else "antialiased",
        )
        axes.grid(False)
        return _url(axes)


def histogram(values: Floats, x_label: str, y_label: str, *, from_zero: bool = True) -> str:
    with _axes(x_label, y_label) as axes:
        axes.hist(values, bins=40, range=(0, 1.05 * values.max()) if from_zero else None, color=LINE_COLOURS[0])
        return _url(axes)
