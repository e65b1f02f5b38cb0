"""Scored splits as files in the run's folder, and as text for the terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.console import number, say, table
from cv_pipeline.files import spreadsheet_text, write_csv, write_json
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.gathering import json_value
from cv_pipeline.scoring.suspects import write_suspects
from cv_pipeline.scoring.verdicts import CSV_COLUMNS

_ALSO_TOLD = ("map", "pixel_error", "count_error", "pixel_auroc")
_MOST_ROWS = 40


def _headline_text(evaluation: Evaluation) -> str:
    parts: list[str] = []
    for name, (low, high) in evaluation.intervals.items():
        parts.append(
            f"{name} {number(evaluation.scores.summary[name])}"
            + ("" if parts else f" (95%: {number(low)} to {number(high)})")
        )
    nothing = "all are good" if evaluation.verdicts else "nothing is labelled"
    text = f"{evaluation.split}, {evaluation.evidence}: {', '.join(parts) or nothing}"
    summary, counts = evaluation.scores.summary, evaluation.scores.settings
    if further := [name for name in _ALSO_TOLD if name in summary and name not in evaluation.intervals]:
        text += f"\n  {', '.join(f'{name} {number(json_value(summary[name]))}' for name in further)}"
    if "object_recall" in summary:
        names = [
            name for name in ("foreground_iou", "object_precision", "object_recall") if not np.isnan(summary[name])
        ]
        parts = [f"{name} {summary[name]:.3f}" for name in names]
        if counts["empty_images"]:
            parts.append(f"false alarms in {counts['false_alarm_images']:,} of {counts['empty_images']:,} empty images")
        text += f"\n  {', '.join(parts)}" * bool(parts)
    return "\n  ".join(
        [
            text,
            *(evaluation.verdicts.lines(with_auroc="auroc" not in summary) if evaluation.verdicts else ()),
            *evaluation.side_sentences,
        ]
    )


def _table_text(evaluation: Evaluation) -> str:
    rows = list(evaluation.per_class().items())
    header = [f"{evaluation.split} split", evaluation.dataset.kind.unit, *list(evaluation.scores.per_class)[1:]]
    note = ""
    if len(rows) > _MOST_ROWS:
        note = f"\nThese are the {_MOST_ROWS} weakest of {len(rows)} classes; metrics.json has all."
        rows = sorted(rows, key=lambda row: 2 if (score := row[1][evaluation.scores.weakness]) is None else score)[
            :_MOST_ROWS
        ]
    if evaluation.scores.headline != "auroc" and any(
        values["support"] and values.get("precision", 0) is None for _, values in rows
    ):
        note += "\nA class that is never predicted has no precision of its own, and counts as 0 in the mean."
    return table([header, *([name, *map(number, values.values())] for name, values in rows)]) + note


def write_results(
    evaluations: Mapping[str, Evaluation], folder: Path, training: Evaluation | None = None
) -> dict[str, Any]:
    """Write `metrics.json`, `suspects.csv` and any `counts.csv` and `verdicts.csv`, and return the metrics.

    Of `training`, only the suspects are taken.
    """
    metrics = {split: evaluation.to_json() for split, evaluation in evaluations.items()}
    write_json(folder / "metrics.json", metrics)
    write_suspects([*evaluations.values(), *filter(None, [training])], folder / "suspects.csv")
    counts = [
        [one.split, spreadsheet_text(sample.name), *values]
        for one in evaluations.values()
        for sample, *values in zip(
            one.samples, *(column.tolist() for column in one.scores.per_image.values()), strict=True
        )
        if values
    ]
    if counts:
        write_csv(
            folder / "counts.csv", [["split", "image", *next(iter(evaluations.values())).scores.per_image], *counts]
        )
    if rows := [
        row for one in evaluations.values() if one.verdicts for row in one.verdicts.csv_rows(one.split, one.samples)
    ]:
        write_csv(folder / "verdicts.csv", [CSV_COLUMNS, *rows])
    return metrics


def show_scores(evaluations: Mapping[str, Evaluation]) -> None:
    say(f"\n{_table_text(list(evaluations.values())[-1])}\n")
    for evaluation in evaluations.values():
        say(_headline_text(evaluation))
    if (verdicts := evaluation.verdicts) and verdicts.rule:
        say(f"An image fails from a score of {verdicts.threshold:.4g}, chosen on validation for {verdicts.rule}.")
    for caution in evaluation.cautions:
        say(caution)
