"""Every option's type, its limits, and what else is true of it. Its default and its meaning are in `conf/`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.data_section import Data
from cv_pipeline.config.section import AUTO, Auto, Names, Section, option, refusal, rest
from cv_pipeline.errors import InputError
from cv_pipeline.resizing import WINDOW_STEP

_STRIDES = (2, 4, 8, 16, 32)
_PRECISIONS = (None, "auto", 32, "32", "32-true", "bf16", "bf16-mixed", 16, "16", "16-mixed")
"""Weights stay in float32, as the model file has them."""


@dataclass(frozen=True, kw_only=True)
class Component(Section):
    """A class or a function by its import path, with its arguments."""

    _target_: str
    arguments: Mapping[str, Any] = rest()


@dataclass(frozen=True, kw_only=True)
class Optimizer(Component):
    lr: float | Auto


@dataclass(frozen=True, kw_only=True)
class Model(Section):
    architecture: str | Auto = option(if_absent="auto")
    options: Mapping[str, Any] = option(open_ended=True, if_absent={})
    loss: Component | None = option(if_absent=None)
    choose: bool = option(if_absent=False)
    encoder: str | Auto
    pretrained: bool | Auto
    weights: Path | None
    frozen: int | Auto = option(choices=(0, *_STRIDES))
    token_stride: int | Auto | None = option(low=2, high=64, if_absent=None)
    stem: str | Auto | None = option(if_absent=None)
    trained_blocks: int | Auto = option(if_absent=0)
    views: int | Auto = option(high=32, if_absent=0)
    resize: Literal["letterbox", "crop"] | Auto = option(if_absent="crop")
    network: Component | None
    width: int = option(low=2, high=4096)
    depth: int = option(low=1, high=16)
    min_stride: int | Auto = option(choices=_STRIDES)
    max_stride: int | Auto = option(choices=_STRIDES[1:])
    bottom_up: bool | Auto = option(if_absent=False)
    refine: bool | Auto = option(if_absent=False)
    lr_factor: float
    teacher_weight: float = option(high=1000, if_absent=2.0)
    compile: bool | Auto
    cuda_graphs: bool = option(if_absent=False)
    nms_iou: float | Auto = option(high=1)
    vote_iou: float | Auto | None = option(high=1)
    max_boxes: int | Auto = option(low=1)


@dataclass(frozen=True, kw_only=True)
class Augment(Section):
    transforms: Any
    zoom: tuple[float, ...] = option(low=0.05, high=20)
    stretch: float = option(high=1)
    shift: float = option(high=1)
    move: float = option(high=1)
    window: int | Auto | None = option(
        choices=range(64, 4097, WINDOW_STEP),
        hint=f"a multiple of {WINDOW_STEP} from 64 to 4096, auto or null",
        if_absent=None,
    )
    flip_horizontal: float | Auto = option(high=1)
    flip_vertical: float = option(high=1)
    brightness: float = option(high=1)
    contrast: float = option(high=1)
    saturation: float = option(high=1)


@dataclass(frozen=True, kw_only=True)
class Recipe(Section):
    module: str
    scorer: str | None
    encoder: str
    transformer: str | None = option(if_absent=None)
    frozen: int = option(choices=(0, *_STRIDES))
    batch_size: tuple[int, ...] = option(low=2, high=2**16)
    length: float
    epochs: tuple[int, ...] = option(low=1, high=2**16)
    averaging: float = option(high=1)
    min_stride: int = option(choices=_STRIDES)
    arguments: Mapping[str, Any] = rest()


@dataclass(frozen=True, kw_only=True)
class Schedule(Section):
    warmup: float = option(high=1)
    decay: float = option(high=1)
    averaging: float | Auto = option(high=1)
    keep: Literal["score", "loss"] | Auto
    patience: int | None = option(low=1)
    target_loss: float | None


@dataclass(frozen=True, kw_only=True)
class Trainer(Section):
    accelerator: str = option(may_change_on_resume=True)
    devices: Any = option(may_change_on_resume=True, fixed_in_sweep=True)
    num_nodes: int = option(low=1, may_change_on_resume=True)
    max_epochs: int | Auto = option(low=-1)
    max_steps: int | None = option(low=-1)
    check_val_every_n_epoch: int | Auto = option(low=1)
    precision: Any = option(choices=_PRECISIONS, if_absent=None, hint="auto, 32-true, bf16-mixed or 16-mixed")
    num_sanity_val_steps: int | None = option(low=-1, if_absent=None)
    accumulate_grad_batches: int | None = option(low=1, if_absent=None)
    log_every_n_steps: int | None = option(low=1, if_absent=None)
    gradient_clip_val: float | None = option(if_absent=None)
    limit_train_batches: Any = option(if_absent=None)
    limit_val_batches: Any = option(if_absent=None)
    max_time: Any = option(if_absent=None)
    fast_dev_run: Any = option(if_absent=None)
    enable_checkpointing: bool
    enable_progress_bar: bool
    deterministic: Any = option(choices=(None, True, False, "warn"), if_absent=None, hint="true, false or warn")
    benchmark: bool | None = option(if_absent=None)
    sync_batchnorm: bool | None = option(if_absent=None)
    arguments: Mapping[str, Any] = rest()

    def __post_init__(self) -> None:
        for name, least in (("limit_train_batches", 1), ("limit_val_batches", 0)):
            value = self.get(name)
            if not (
                value is None or (type(value) is int and value >= least) or (type(value) is float and 0 < value <= 1)
            ):
                raise refusal(f"trainer.{name}", value, f"a count from {least} up, or a share such as 0.5")
        if self.max_steps == 0:
            raise refusal("trainer.max_steps", 0, "a whole number from 1 up")
        if not (self.fast_dev_run is None or (isinstance(self.fast_dev_run, int) and self.fast_dev_run >= 0)):
            raise refusal("trainer.fast_dev_run", self.fast_dev_run, "true, or a number of batches")
        if not (isinstance(self.max_time, Mapping | None) or re.fullmatch(r"\d{1,6}(:\d{1,6}){3}", str(self.max_time))):
            raise refusal("trainer.max_time", self.max_time, "DD:HH:MM:SS. For seconds, budget= is the better limit")

    @property
    def counts_steps(self) -> bool:
        return self.max_steps not in (None, -1)

    @property
    def has_length(self) -> bool:
        return self.counts_steps or self.max_epochs != AUTO


@dataclass(frozen=True, kw_only=True)
class Logger(Section):
    to: Names | None = option(choices=("csv", "tensorboard", "wandb"), hint="a list of any of: csv, tensorboard, wandb")
    arguments: Mapping[str, Any] = rest()


@dataclass(frozen=True, kw_only=True)
class Scoring(Section):
    iou: tuple[float, ...] = option(low=0.01, high=1)
    min_precision: float | None = option(high=1)
    min_recall: float | None = option(high=1)
    false_rejects: float | None = option(high=1, if_absent=None)
    verdict: bool | Auto = option(if_absent=False)
    sigmas: tuple[float, ...] | Auto = option(low=1e-4, high=1, if_absent="auto")
    positive: str | Auto = option(as_typed=True)
    background: str | Auto | None = option(as_typed=True)

    @property
    def has_minimum(self) -> bool:
        return bool(self._wishes())

    def _wishes(self) -> list[str]:
        return [
            f"scoring.{name}" for name in ("min_precision", "min_recall", "false_rejects") if self.get(name) is not None
        ]

    def __post_init__(self) -> None:
        if len(wishes := self._wishes()) > 1:
            raise InputError(f"Give {wishes[0]} or {wishes[1]}, not both: one threshold cannot promise both.")


@dataclass(frozen=True, kw_only=True)
class Sweep(Section):
    trials: int = option(low=1, may_change_on_resume=True)
    workers: int | Auto = option(low=1, high=256, may_change_on_resume=True)
    space: Any


@dataclass(frozen=True, kw_only=True)
class Save(Section):
    pictures: bool
    csv: bool
    coco: bool
    labels: Literal["coco", "yolo", "labelme", "cvat", "label_studio"] | None = option(if_absent=None)


@dataclass(frozen=True, kw_only=True)
class Video(Section):
    stride: int = option(low=1, if_absent=1)
    patience: float = option(high=3600, if_absent=1.0)


@dataclass(frozen=True, kw_only=True)
class Export(Section):
    format: Literal["onnx", "openvino"] = option(if_absent="onnx")
    int8: bool = option(if_absent=False)


@dataclass(frozen=True, kw_only=True)
class Serve(Section):
    max_mb: float = option(low=0.001, high=2000, if_absent=32)
    max_megapixels: float = option(low=0.001, high=150, if_absent=64)
    queue: int = option(low=1, high=10_000, if_absent=64)
    timeout: float = option(low=0.1, high=3600, if_absent=10)


@dataclass(frozen=True, kw_only=True)
class Report(Section):
    inside: bool
    training_labels: bool | Auto = option(if_absent="auto")


@dataclass(frozen=True, kw_only=True)
class Config(Section):
    task: str | None = option(choices=TASKS, fixed_in_sweep=True)
    seed: int = option(high=2**32 - 1)
    budget: float | None = option(low=1)
    run_dir: Path | None = option(saved=False)
    resume: Path | None = option(saved=False, may_change_on_resume=True)
    cache_dir: Path | None = option(may_change_on_resume=True)
    cache_gb: float = option(may_change_on_resume=True, if_absent=20)
    weights: Path | None
    teacher: Path | None = option(if_absent=None)
    threshold: float | Auto = option(high=1)
    predictions: Path | None
    against: Path | None
    runs: tuple[Path, ...] | None = option(as_typed=True, if_absent=None)
    split: Literal["train", "val", "test", "all"]
    source: Path | str | None = option(may_be_live=True)
    select: int | None = option(low=1, high=10_000, if_absent=None)
    track: bool = option(if_absent=False)
    video: Video
    export: Export
    host: str = option(as_typed=True, if_absent="127.0.0.1")
    port: int = option(high=65535, if_absent=8000)
    token: str | None = option(as_typed=True, saved=False, if_absent=None)
    serve: Serve
    classifier: Path | None
    save: Save
    schedule: Schedule
    metrics: Mapping[str, Any] = option(
        open_ended=True, if_absent={}, hint="each a name, as metrics.auroc=torchmetrics.AUROC"
    )
    report: Report
    sweep: Sweep
    scoring: Scoring
    data: Data
    model: Model
    optimizer: Optimizer
    trainer: Trainer
    logger: Logger = option(
        text_keys=("project", "entity", "name", "group", "notes", "save_dir", "version", "id", "prefix"),
        list_keys=("tags",),
    )
    # These three come with the task, and are None until one is chosen.
    loss: Component | None = option(typed_keys=("class_weights",))
    augment: Augment | None
    recipe: Recipe | None

    def file(self, key: str) -> Path:
        """The path that an option gives, which must be a file."""
        path: Path | None = self.get(key)
        if path is None:
            raise InputError(f"This command needs {key}=FILE.")
        if not path.is_file():
            raise InputError(f"{key}={path} {'is a folder; give a file in it' if path.is_dir() else 'does not exist'}.")
        return path


OPTIONS = dict(Config.all_options())
CHOSEN_BY_TASK = ("loss", "augment", "recipe")


def keys_that(trait: str) -> list[str]:
    return [key for key, one in OPTIONS.items() if getattr(one.traits, trait)]
