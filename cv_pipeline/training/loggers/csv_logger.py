"""`logs/metrics.csv`. Lightning's own CSV logger would delete the file when a run is resumed."""

import csv
import io
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from cv_pipeline.files import write_text


class CsvLogger(Logger):
    name = version = ""

    def __init__(self, path: Path, first_step: int) -> None:
        """Rows from `first_step` on are left from an epoch that did not finish, and are dropped."""
        super().__init__()
        self.path, self.columns = path, ["step"]
        self.rows: list[dict[str, Any]] = []
        if path.exists():
            # A line without its end was cut off in mid-write.
            table = csv.DictReader(path.read_text(encoding="utf-8").split("\n")[:-1])
            self.rows = [row for row in table if int(row["step"]) < first_step]
            if any(row.get("epoch") == "0" for row in self.rows):
                # Release 0.1 counted from 0.
                self.rows = [row | {"epoch": row["epoch"] and int(row["epoch"]) + 1} for row in self.rows]
            self.columns = list(table.fieldnames or self.columns)
            self._write_all()

    def _text(self, rows: list[dict[str, Any]]) -> str:
        text = io.StringIO()
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _write_all(self) -> None:
        write_text(self.path, self._text([dict(zip(self.columns, self.columns, strict=True)), *self.rows]))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.append({"step": step, **metrics})
        if new := sorted(set(metrics) - set(self.columns)):
            self.columns += new
            self._write_all()
        else:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(self._text(self.rows[-1:]))

    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        """The run's `config.yaml` holds them."""
