"""`predictions.csv`."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from cv_pipeline.files import spreadsheet_text
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.writers import NamedResult, Writer


def open_table(path: Path) -> TextIO:
    """The byte-order mark makes Excel read accents as UTF-8."""
    return path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="")


@contextmanager
def csv_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    with open_table(folder / "predictions.csv") as file:
        table, columns = csv.writer(file), list[str]()

        def write(result: NamedResult) -> None:
            # Each row has a `score` of its own.
            verdict = dict(
                zip(("verdict", "image_score"), card.decoding.verdict(result.defect_score).values(), strict=False)
            )
            if not columns:
                columns.extend(result.prediction.csv_columns)
                table.writerow([*result.place, *map(spreadsheet_text, columns), *verdict])
            for row in result.prediction.csv_rows(card.classes) or [("",) * len(columns)]:
                cells = (*result.place.values(), *row, *verdict.values())
                table.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells])

        yield write
