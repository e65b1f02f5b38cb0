"""TensorBoard: numbers, options, tables, curves and pictures, in `logs/`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image

from cv_pipeline.console import number, printable
from cv_pipeline.drawing import one_line
from cv_pipeline.files import write_text
from cv_pipeline.report.confusion import Confusion
from cv_pipeline.report.galleries import said_of_whole
from cv_pipeline.report.outcomes import Rules, outcome_of
from cv_pipeline.report.pictures import jpeg, whole
from cv_pipeline.report.sheets import confusion_sheet, contact_sheet
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.scores import THRESHOLDS, Curve, ratio
from cv_pipeline.targets import Mask
from cv_pipeline.training.loggers.dashboard import Compared, Dashboard

_PREDICTION_SIDE = 320


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """By the keys that override them."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            shown = json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple) else value
            yield f"{prefix}{key}", printable(shown) if isinstance(shown, str) else shown


def _as_text(cell: object) -> str:
    """TensorBoard reads Markdown and HTML."""
    text = one_line(cell) if isinstance(cell, str) else number(cell)  # type: ignore[arg-type]
    return re.sub(r"[^\w .,-]|_", lambda found: f"&#{ord(found[0])};", text)


class TensorBoardDashboard(TensorBoardLogger, Dashboard):
    def __init__(
        self, folder: Path, run_config: Mapping[str, Any], headline: str, first_step: int, **given: Any
    ) -> None:
        """The keywords are `TensorBoardLogger`'s."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._logs = folder / "logs" / (given.get("sub_dir") or "")
        given |= {"default_hp_metric": False, "purge_step": first_step}
        super().__init__(folder, name="logs", version="", **given)
        self.first_curves = {"train/loss", *(f"val/{name}" for name in ("loss", headline, "precision", "recall"))}
        options = dict(_flat(run_config))
        # With no list of metrics, HParams offers every scalar, and the options of all runs.
        self._write(hparams_pb(options, trial_id=printable(f"{folder.name} in {folder.absolute().parent}")), first_step)
        # Lightning's own writer would read `${...}` in a name as an interpolation.
        write_text(self._logs / self.NAME_HPARAMS_FILE, yaml.safe_dump(options, allow_unicode=True, sort_keys=False))

    @property
    def log_dir(self) -> str:
        """As it is, where Lightning would expand a `$` in the folder's name."""
        return str(self._logs)

    def _write(self, summary: Any, step: int) -> None:
        self.experiment._get_file_writer().add_summary(summary, step)
        self.experiment.flush()

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        super().log_metrics(metrics, step)
        if "epoch" in metrics:
            # TensorBoard opens its first two groups, and sorts capitals first. These are over epochs, as in the report.
            curves = {name: metrics[name] for name in self.first_curves.intersection(metrics)}
            for name, value in curves.items():
                self.experiment.add_scalar(f"By epoch/{name.replace('/', ' ')}", value, int(metrics["epoch"]))
        # It would hold events back for minutes, and lose them to a kill.
        self.experiment.flush()

    def log_rows(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: int) -> None:
        lines = [map(_as_text, columns), ["---"] * len(columns), *(map(_as_text, row) for row in rows)]
        self.experiment.add_text(name, "\n".join(f"| {' | '.join(line)} |" for line in lines), step)

    def log_curves(self, name: str, curves: Mapping[str, Curve], step: int) -> None:
        for label, curve in curves.items():
            hits, predicted = curve.totals
            false, precision = predicted - hits, np.nan_to_num(ratio(hits, predicted))
            columns = hits, false, false[0] - false, curve.support - hits, precision, hits / curve.support
            self.experiment.add_pr_curve_raw(f"{name}/{one_line(label)}", *columns, step, len(THRESHOLDS))

    def _log_picture(self, name: str, picture: Image.Image, step: int) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        # The writer's own PNG would take ten times the time and the space.
        image = {
            "height": picture.height,
            "width": picture.width,
            "colorspace": 3,
            "encoded_image_string": jpeg(picture),
        }
        self._write(Summary(value=[{"tag": name, "image": image}]), step)

    def log_confusion(self, name: str, evaluation: Evaluation, step: int) -> None:
        if confusion := Confusion.of(evaluation.scores, are_pixels=evaluation.dataset.kind is Mask):
            self._log_picture(name, confusion_sheet(confusion), step)

    def log_pictures(self, name: str, pictures: Sequence[tuple[Image.Image, Sequence[str]]], step: int) -> None:
        self._log_picture(name, contact_sheet(pictures), step)

    def log_predictions(self, name: str, images: Sequence[Compared], rules: Rules, step: int) -> None:
        pictures = []
        for file, photo, prediction, truth in images:
            outcome = outcome_of(prediction, truth, rules)
            outcome.draw(picture := photo.view(_PREDICTION_SIDE) if truth.spatial else photo.plain(), whole(photo.size))
            pictures.append((picture, said_of_whole(prediction, truth, rules.classes) or [file]))
        self._log_picture(name, contact_sheet(pictures, outcome.legend), step)
