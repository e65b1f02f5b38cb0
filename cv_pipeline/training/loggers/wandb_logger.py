"""Weights & Biases, in a way that never prompts and never hangs."""

import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from functools import singledispatch
from pathlib import Path
from typing import Any, Literal

import numpy as np
from lightning.pytorch.loggers import WandbLogger
from PIL import Image, ImageDraw

from cv_pipeline.console import say
from cv_pipeline.files import write_text
from cv_pipeline.report.confusion import NOTHING
from cv_pipeline.report.outcomes import Rules
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.scores import Curve
from cv_pipeline.targets import VOID, Instances, Mask, Target
from cv_pipeline.targets.fields import Corners
from cv_pipeline.targets.keypoints import Keypoints
from cv_pipeline.targets.object_masks import ObjectMasks
from cv_pipeline.training.loggers.dashboard import Compared, Dashboard

_CONNECT_SECONDS, _FINISH_SECONDS = 20, 120
_MOST_CONFUSION_CELLS = 10_000
_INIT_NAMES = {"save_dir": "dir", "version": "id"}
_TEXTS = ("project", "entity", "name", "group", "notes", "id", "dir", "job_type")


@singledispatch
def _overlay(
    prediction: Target, truth: Any, classes: Sequence[str], shown: Image.Image, scale: float
) -> dict[str, Any]:
    """Arguments of `wandb.Image` that show the prediction and the truth."""
    return {"caption": f"labelled {truth.text(classes)}, predicted {prediction.text(classes)}"}


@_overlay.register
def _(prediction: Instances, truth: Any, classes: Sequence[str], shown: Image.Image, scale: float) -> dict[str, Any]:
    def layer(boxes: Instances) -> dict[str, Any]:
        data = [
            {
                "position": dict(zip(("minX", "minY", "maxX", "maxY"), (boxes.xyxy[i] * scale).tolist(), strict=True)),
                "domain": "pixel",
                "class_id": label,
                "box_caption": classes[label],
                "scores": {"score": 1.0 if boxes.scores is None else float(boxes.scores[i])},
            }
            for i, label in enumerate(boxes.labels.tolist())
        ]
        return {"box_data": data, "class_labels": dict(enumerate(classes))}

    def masks(objects: Instances) -> dict[str, Any]:
        # W&B's masks hold classes, so objects are told apart by their boxes.
        pixels = Image.new("L", shown.size, VOID)
        for i, label in reversed(list(enumerate(objects.labels.tolist()))):
            figure = objects.figure(i)
            for path in figure.paths:
                ImageDraw.Draw(pixels).polygon((path * scale).ravel().tolist(), label % VOID)
            for point in figure.points.values():
                ImageDraw.Draw(pixels).circle((point * scale).tolist(), max(1, max(shown.size) // 120), label % VOID)
        return {"mask_data": np.asarray(pixels), "class_labels": {**dict(enumerate(classes[:VOID])), VOID: NOTHING}}

    sides = {"predictions": prediction, "ground_truth": truth}
    has_figures = any(isinstance(one, ObjectMasks | Keypoints | Corners) for one in prediction.fields.values())
    layers = {"boxes": layer, **({"masks": masks} if has_figures else {})}
    return {kind: {side: make(one) for side, one in sides.items()} for kind, make in layers.items()}


@_overlay.register
def _(prediction: Mask, truth: Any, classes: Sequence[str], shown: Image.Image, scale: float) -> dict[str, Any]:
    def layer(mask: Mask) -> dict[str, Any]:
        pixels = Image.fromarray(mask.pixels()).resize(shown.size, Image.Resampling.NEAREST)
        return {"mask_data": np.asarray(pixels), "class_labels": {**dict(enumerate(classes)), VOID: "(void)"}}

    return {"masks": {"predictions": layer(prediction), "ground_truth": layer(truth)}}


def _as_init_takes_them(given: Mapping[str, Any]) -> dict[str, Any]:
    """`wandb.init` has other names for two of the logger's arguments, and refuses a number for text."""
    options = {_INIT_NAMES.get(name, name): value for name, value in given.items()}
    options |= {name: str(options[name]) for name in _TEXTS if options.get(name) is not None}
    if (tags := options.get("tags")) is not None:
        options["tags"] = [str(tag) for tag in (tags if isinstance(tags, list) else [tags])]
    if "anonymous" in options:
        options["anonymous"] = "allow" if options["anonymous"] else None
    return options


class WandbDashboard(WandbLogger, Dashboard):
    def __init__(
        self,
        folder: Path,
        run_config: Mapping[str, Any],
        *,
        offline: bool = False,
        log_model: bool | str = False,
        prefix: object = "",
        checkpoint_name: object = None,
        add_file_policy: Literal["mutable", "immutable"] = "immutable",
        **given: Any,
    ) -> None:
        """The keywords are `WandbLogger`'s."""
        options = _as_init_takes_them(given)
        # Its crash reports are on by default, and would leave the machine even from an offline run.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        settings = wandb.Settings(
            console="off", silent=True, init_timeout=_CONNECT_SECONDS, finish_timeout=_FINISH_SECONDS
        )
        name = options.pop("name", None) or (
            f"{folder.parent.name}/{folder.name}" if folder.name.isdecimal() else folder.name
        )
        options = {
            "dir": folder,
            "name": name,
            "config": {**run_config, **options.pop("config", {})},
            "settings": settings,
            "reinit": "create_new",
            **options,
        }
        # The same id makes a resumed run go on in the same dashboard.
        id_file = folder / ".wandb-id"
        if not id_file.exists():
            write_text(id_file, options.get("id") or secrets.token_hex(6))
        options |= {"id": id_file.read_text(encoding="utf-8"), "resume": "allow"}
        Path(options["dir"]).mkdir(parents=True, exist_ok=True)
        run, reason = None, "as asked"
        if not offline and {options.get("mode"), os.environ.get("WANDB_MODE")}.isdisjoint(("offline", "dryrun")):
            reason = "since there is no login"
            try:
                if wandb.run is not None or wandb.login(prompt=False, verify=False):
                    run = wandb.init(**options)
                    say(f"W&B: {run.url}")
            except wandb.Error as error:
                reason = f"since it could not connect ({error})"
        if run is None:
            options["mode"] = "offline"
            run = wandb.init(**options)
            say(
                f"W&B logs offline, {reason}. To upload: "
                f"wandb login && wandb sync {shlex.quote(str(Path(run.dir).parent))}"
            )
        run.define_metric("*", step_metric="trainer/global_step")
        super().__init__(experiment=run, save_dir=folder, prefix=str(prefix), add_file_policy=add_file_policy)
        self.model_name = str(checkpoint_name or f"model-{run.id}") if log_model else None

    def log_rows(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: int) -> None:
        import wandb

        self.log_metrics({name: wandb.Table(list(columns), list(map(list, rows)))}, step)  # type: ignore[dict-item]

    def _log_chart(self, name: str, chart: str, fields: Mapping[str, str], rows: list[list[Any]], step: int) -> None:
        """One of W&B's own charts, fed with totals: its helpers want a row for every image or pixel."""
        import wandb

        table = wandb.Table(list(fields.values()), rows)
        plot: Any = wandb.plot_table(f"wandb/{chart}", table, dict(fields), {"title": name.replace("/", " ")})
        self.log_metrics({name: plot}, step)

    def log_curves(self, name: str, curves: Mapping[str, Curve], step: int) -> None:
        rows = [
            [label, *point]
            for label, curve in curves.items()
            for point in zip(curve.recall.round(4).tolist(), curve.precision.round(4).tolist(), strict=True)
        ]
        self._log_chart(name, "area-under-curve/v0", {"class": "class", "x": "recall", "y": "precision"}, rows, step)

    def log_confusion(self, name: str, evaluation: Evaluation, step: int) -> None:
        matrix, names = evaluation.scores.confusion, [*evaluation.scores.classes, NOTHING]
        assert matrix is not None
        cells = [[names[i], names[j], int(matrix[i, j])] for i, j in np.argwhere(matrix)]
        cells = sorted(cells, key=lambda cell: cell[2], reverse=True)[:_MOST_CONFUSION_CELLS]
        fields = {column: column for column in ("Actual", "Predicted", "nPredictions")}
        self._log_chart(name, "confusion_matrix/v1", fields, cells, step)

    def log_pictures(self, name: str, pictures: Sequence[tuple[Image.Image, Sequence[str]]], step: int) -> None:
        images, captions = [picture for picture, _ in pictures], [", ".join(lines) for _, lines in pictures]
        self.log_image(name, images, step, caption=captions)

    def log_predictions(self, name: str, images: Sequence[Compared], rules: Rules, step: int) -> None:
        import wandb

        shown: Any = []
        for file, photo, prediction, truth in images:
            picture = photo.image
            overlay = _overlay(prediction, truth, rules.classes, picture, picture.width / photo.size[0])
            shown.append(wandb.Image(picture, caption=overlay.pop("caption", file), **overlay))
        self.log_metrics({name: shown}, step)

    def log_model(self, file: Path) -> None:
        import wandb

        if self.model_name:
            artifact = wandb.Artifact(self.model_name, type="model")
            artifact.add_file(str(file), policy=self.add_file_policy, skip_cache=True)
            self.experiment.log_artifact(artifact)

    def finalize(self, status: str) -> None:
        self.experiment.finish(exit_code=int(status != "success"))
