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
from PIL import Image

from cv_pipeline.console import say
from cv_pipeline.files import write_text
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.targets import VOID, Instances, Mask, Target

_CONNECT_SECONDS, _FINISH_SECONDS = 20, 120
_IMAGES, _LONG_SIDE = 16, 640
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

    return {"boxes": {"predictions": layer(prediction), "ground_truth": layer(truth)}}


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


class WandbDashboard(WandbLogger):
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

    def log_results(self, evaluations: Mapping[str, Evaluation], model_file: Path) -> None:
        import wandb

        for split, evaluation in evaluations.items():
            scores = evaluation.scores
            rows = [[name, *values.values()] for name, values in evaluation.per_class().items()]
            results: dict[str, Any] = {
                f"{split}/per_class": wandb.Table(["class", *scores.per_class], rows),
                f"{split}/images": self._images(evaluation),
            }
            if scores.confusion is not None:
                names = [*scores.classes, "(nothing)"]
                cells = [[names[i], names[j], int(scores.confusion[i, j])] for i, j in np.argwhere(scores.confusion)]
                cells = sorted(cells, key=lambda cell: cell[2], reverse=True)[:_MOST_CONFUSION_CELLS]
                # W&B's own chart, fed with counts: its helper wants a row for every pixel.
                fields = {column: column for column in ("Actual", "Predicted", "nPredictions")}
                results[f"{split}/confusion"] = wandb.plot_table(
                    "wandb/confusion_matrix/v1",
                    wandb.Table(list(fields), cells),
                    fields,
                    {"title": f"{split} confusion"},
                )
            self.log_metrics(results)
        if self.model_name:
            artifact = wandb.Artifact(self.model_name, type="model")
            artifact.add_file(str(model_file), policy=self.add_file_policy, skip_cache=True)
            self.experiment.log_artifact(artifact)

    def _images(self, evaluation: Evaluation) -> list[Any]:
        """The worst images, then evenly spread ones."""
        import wandb

        count = len(evaluation.samples)
        chosen = list(dict.fromkeys([*evaluation.worst(_IMAGES // 2), *range(0, count, -(-count // _IMAGES))]))[
            :_IMAGES
        ]
        images = []
        for image, prediction in zip(chosen, evaluation.shown(chosen), strict=True):
            sample = evaluation.samples[image]
            shown = sample.read(evaluation.dataset.root, at_least=_LONG_SIDE)
            shown.thumbnail((_LONG_SIDE, _LONG_SIDE))
            overlay = _overlay(
                prediction, sample.target, evaluation.scores.classes, shown, shown.width / sample.header.width
            )
            images.append(wandb.Image(shown, caption=overlay.pop("caption", sample.name), **overlay))
        return images

    def finalize(self, status: str) -> None:
        self.experiment.finish(exit_code=int(status != "success"))
