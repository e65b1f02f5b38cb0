"""What a run says about its data: `dataset.json`, `splits.csv` and a few lines on the console."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import Any

from cv_pipeline.files import spreadsheet_text, write_json, write_text
from cv_pipeline.records import Dataset


def describe(dataset: Dataset) -> dict[str, Any]:
    return {
        "task": dataset.task,
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": {
            split: {
                "images": len(samples),
                "labels": dict(zip(dataset.classes, dataset.label_counts(split).tolist(), strict=True)),
            }
            for split, samples in dataset.splits.items()
        },
        "problems": [problem._asdict() for problem in dataset.problems],
    }


def write_description(dataset: Dataset, folder: Path) -> None:
    write_json(folder / "dataset.json", describe(dataset))
    table = io.StringIO()
    csv.writer(table).writerows(
        [("image", "split"), *((spreadsheet_text(one.name), one.split) for one in dataset.samples)]
    )
    write_text(folder / "splits.csv", table.getvalue())


def summary_lines(dataset: Dataset) -> str:
    sizes = ", ".join(f"{len(samples):,} {split}" for split, samples in dataset.splits.items())
    lines = [f"Data: {dataset.task}, {dataset.format} format, {len(dataset.classes)} classes; images: {sizes}"]
    for kind, count in Counter(problem.kind for problem in dataset.problems).items():
        first = next(problem for problem in dataset.problems if problem.kind == kind)
        more = f" (and {count - 1:,} more, in dataset.json)" if count > 1 else ""
        lines.append(f"  {kind.replace('_', ' ')}: {first.file}: {first.detail}{more}")
    return "\n".join(lines)
