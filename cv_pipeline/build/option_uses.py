"""The verbs on which each option has an effect, and what else that needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cv_pipeline.catalogue import TASKS, Task
from cv_pipeline.config.section import AUTO
from cv_pipeline.config.sections import Config
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import is_export
from cv_pipeline.nets import encoders
from cv_pipeline.records import WHOLE, Dataset
from cv_pipeline.targets import Anomaly, Instances, Label, Mask, Target, Values


@dataclass(frozen=True)
class Situation:
    verb: str
    config: Config
    dataset: Dataset | None
    card: ModelCard | None
    """Of `weights`."""

    @property
    def task(self) -> Task:
        known = self.dataset or self.card
        assert known is not None
        return TASKS[known.task]

    @property
    def kind(self) -> type[Target]:
        return self.task.kind

    @property
    def has_two_classes(self) -> bool:
        known = self.dataset if self.verb in _FITTING else self.card or self.dataset
        return known is not None and self.kind in (Label, Mask) and len(known.classes) == 2

    @property
    def gives_verdicts(self) -> bool:
        if self.verb not in _FITTING and self.card:
            return self.card.decoding.fail_threshold is not None
        if self.dataset is None or (self.verb not in _FITTING and self.kind is not Anomaly):
            return False
        from cv_pipeline.build.scoring import untuned_decoding

        return untuned_decoding(self.config, self.dataset).fail_threshold is not None

    @property
    def is_export(self) -> bool:
        return self.config.weights is not None and is_export(self.config.weights)

    def was_read_as(self, *formats: str) -> bool:
        return self.dataset is None or not {*formats, "parquet"}.isdisjoint(self.dataset.format.split("+"))


class Need(NamedTuple):
    is_met: Callable[[Situation, str], object]
    """Is also given the option's key."""
    reason: str


class Use(NamedTuple):
    verbs: tuple[str, ...]
    needs: tuple[Need, ...] = ()


_FITTING = ("train", "sweep")
_SCORING = (*_FITTING, "evaluate")
_READING = (*_SCORING, "inspect", "predict", "export")
_WITH_MODEL = (*_SCORING, "predict", "export", "serve")
_ALL = (*_WITH_MODEL, "inspect")
_ANY = (*_ALL, "compare")


def _keeps_size(now: Situation, key: str) -> bool:
    if now.verb in (*_FITTING, "inspect"):
        return True
    resize = now.card.resize if now.card else None
    own = resize and (max(resize.width, resize.height) if resize.tiled == (key == "data.crop") else None)
    return resize is not None and now.config.get(key) == own


def _keeps_architecture(now: Situation, key: str) -> bool:
    if now.card is None:
        return True
    own = vars(now.card.architecture) | {"pretrained": now.card.starting_weights is not None}
    # The card leaves out the tag of a timm model's weights.
    return str(own.get(key.removeprefix("model."))) == str(now.config.get(key)).partition(".")[0]


def _shapes_network(*names: str) -> Callable[[Situation, str], bool]:
    """For a key that the encoders of these `names` read. So may a user's architecture, or a sweep's other models."""

    def is_met(now: Situation, key: str) -> bool:
        model = now.config.model
        is_pretrained = not now.config.data.is_built_in if model.pretrained == AUTO else model.pretrained
        encoder = "residual" if model.encoder == AUTO and not is_pretrained else model.encoder
        is_read_by_head = now.kind.spatial and key != "model.depth"
        return bool(
            encoder in names or is_read_by_head or now.card or model.architecture != AUTO or now.verb == "sweep"
        )

    return is_met


def _names_classes(now: Situation, key: str) -> bool:
    data = now.config.data
    if now.dataset is None:
        return True
    names = {*now.dataset.classes, *(data.rename or ()), *(data.drop or ())}
    return now.was_read_as("yolo", "masks", "lists", "table") and not names.isdisjoint(data.classes or ())


def _is_drawn(now: Situation, key: str) -> bool:
    if now.card and now.card.data.get(key.removeprefix("data.")) == now.config.get(key):
        return True
    is_open = now.dataset is not None and not all(one.known_as for one in now.dataset.samples)
    drawn = now.dataset.drawn_splits if now.dataset and is_open else ()
    return bool(drawn) if key == "data.split_seed" else key.removeprefix("data.").removesuffix("_share") in drawn


def _positive_matters(now: Situation, key: str) -> bool:
    if now.verb in _FITTING or now.card is None or now.kind is Mask or now.config.scoring.has_minimum:
        return True
    return now.card.classes[now.card.decoding.positive or 0] == now.config.scoring.positive


def _is_read_as(what: str, *formats: str) -> Need:
    return Need(lambda now, _: now.was_read_as(*formats), f"it is for {what}, which these labels are not")


_FOR_INT8 = Need(
    lambda now, _: now.verb != "export" or now.config.export.int8, "export reads a data set only for export.int8=true"
)
_LEARNS = Need(lambda now, _: now.task.trains_layers, "task=anomaly trains no layers")
_DATA = (
    Need(
        lambda now, _: now.verb != "predict" or ((now.config.save.coco or now.config.select) and now.config.data.root),
        "predict reads a data set only for select= and the ids of save.coco=true. The images to predict are source=",
    ),
    _FOR_INT8,
)
_THRESHOLDS = (
    Need(
        lambda now, _: now.has_two_classes or now.kind not in (Label, Mask, Values) or now.gives_verdicts,
        "it is for boxes, multi-label classes, two classes or verdicts. data.rename can merge classes into two",
    ),
    Need(lambda now, _: now.verb in _FITTING or now.card or now.kind is not Mask, "masks in files have no scores"),
)
_MINIMUM = (
    *_THRESHOLDS,
    Need(lambda now, _: now.config.threshold == AUTO, "threshold= sets the thresholds already"),
    Need(lambda now, _: now.config.split != WHOLE, "thresholds need a validation split, and split=all has none"),
)
_BAD_IMAGES = Need(
    lambda now, _: (
        now.kind is not Anomaly
        or not now.dataset
        or any(1 in one.target.counts() for one in now.dataset.splits.get("val", ()))
    ),
    "the validation split has no bad image. scoring.false_rejects needs none",
)
_SAME_NETWORK = Need(_keeps_architecture, "a model that is fine-tuned keeps the network of weights=")
_STARTING_WEIGHTS = (
    Need(lambda now, _: now.verb != "predict" or now.config.select, "in predict, it is the encoder for select="),
    Need(lambda now, key: now.verb == "predict" or _keeps_architecture(now, key), _SAME_NETWORK.reason),
)
_DECODING = Use(
    _WITH_MODEL,
    (
        Need(lambda now, _: now.kind is Instances, "it is for boxes"),
        Need(lambda now, _: now.verb in _FITTING or now.card, "it is for a model, and not for a file of predictions"),
        Need(lambda now, _: not now.is_export, "an export has it built in. Export model.safetensors again with it"),
    ),
)
_SIZE = Use(_ALL, (Need(_keeps_size, "a model keeps the input that it was trained for. Fine-tune it for another"),))
_DRAW = Use(
    _READING,
    (
        *_DATA,
        Need(
            _is_drawn, "no such split is drawn here: the data set, or the model that knows its images, has placed them"
        ),
    ),
)
_KEYPOINTS = Need(lambda now, _: now.dataset and now.dataset.skeleton.names, "it is for keypoints")
_MASKS = Use(_READING, (*_DATA, _is_read_as("mask images", "masks")))
_TABLES = Use(_READING, (*_DATA, _is_read_as("tables", "table")))

USES: dict[str, Use] = {
    **dict.fromkeys(("seed", "cache_dir", "cache_gb"), Use(_ANY)),
    "run_dir": Use(tuple(verb for verb in _ANY if verb != "serve")),
    **dict.fromkeys(("budget", "resume", "schedule", "metrics", "model"), Use(_FITTING)),
    **dict.fromkeys(("trainer", "logger", "augment", "data.batch_size"), Use(_FITTING)),
    **dict.fromkeys(("optimizer", "loss", "model.frozen", "model.trained_blocks"), Use(_FITTING, (_LEARNS,))),
    **{f"schedule.{name}": Use(_FITTING, (_LEARNS,)) for name in ("warmup", "decay", "averaging")},
    **dict.fromkeys(("predictions", "against", "split"), Use(("evaluate",))),
    "task": Use(
        _ALL,
        (Need(lambda now, _: now.dataset or (now.card and now.card.task == now.config.task), "the model has another"),),
    ),
    "weights": Use(_WITH_MODEL),
    "threshold": Use(
        _WITH_MODEL,
        _THRESHOLDS,
    ),
    "source": Use(("predict", "export")),
    "teacher": Use(_FITTING),
    **dict.fromkeys(
        ("data.unlabelled", "model.teacher_weight"),
        Use(_FITTING, (Need(lambda now, _: now.config.teacher, "it needs teacher="),)),
    ),
    "classifier": Use(("predict", "serve")),
    **dict.fromkeys(("host", "port", "token", "serve"), Use(("serve",))),
    "select": Use(("predict",)),
    "export": Use(("export",)),
    "track": Use(("predict",), (Need(lambda now, _: now.kind is Instances, "it follows a detector's objects"),)),
    "video": Use(("predict",)),
    "video.patience": Use(("predict",), (Need(lambda now, _: now.config.track, "it is for track=true"),)),
    "save": Use(("predict", "evaluate"), (Need(lambda now, _: now.card, "it writes a model's predictions"),)),
    "save.labels": Use(("predict",)),
    "report": Use(_SCORING),
    "report.training_labels": Use(("train",)),
    "sweep": Use(("sweep",)),
    "recipe": Use(_SCORING, (Need(lambda now, _: now.config.recipe, "it is for the scorer of a task= of your own"),)),
    **{f"recipe.{name}": Use(_FITTING) for name in ("module", "encoder", "transformer", "frozen", "batch_size")},
    **{f"recipe.{name}": Use(_FITTING) for name in ("length", "epochs", "averaging", "min_stride")},
    "trainer.accelerator": Use(
        _ANY,
        (
            Need(
                lambda now, _: (
                    now.config.trainer.accelerator in ("cpu", AUTO)
                    or now.verb in _FITTING
                    or (now.card and now.verb != "export" and not now.is_export)
                ),
                "this runs on the CPU",
            ),
        ),
    ),
    "scoring.iou": Use(_SCORING, (Need(lambda now, _: now.kind in (Instances, Mask), "it is for boxes and masks"),)),
    "scoring.sigmas": Use(_SCORING, (_KEYPOINTS,)),
    "data.flip_pairs": Use((*_FITTING, "inspect"), (_KEYPOINTS,)),
    "scoring.background": Use(_SCORING, (Need(lambda now, _: now.kind is Mask, "it is for masks"),)),
    **dict.fromkeys(("scoring.min_precision", "scoring.min_recall"), Use(_SCORING, (*_MINIMUM, _BAD_IMAGES))),
    "scoring.false_rejects": Use(
        _SCORING, (Need(lambda now, _: now.gives_verdicts, "it is for a model that gives verdicts"), *_MINIMUM)
    ),
    "scoring.verdict": Use(
        _FITTING,
        (Need(lambda now, _: now.kind in (Label, Instances, Mask), "it is for classifiers, detectors and segmenters"),),
    ),
    "data.good": Use(
        _READING, (*_DATA, Need(lambda now, _: now.kind in (Label, Anomaly), "it is for classifiers and task=anomaly"))
    ),
    "scoring.positive": Use(
        _SCORING,
        (
            Need(lambda now, _: now.has_two_classes, "it is for two classes. data.rename can merge classes into two"),
            Need(_positive_matters, "the model has its threshold. To choose another, add scoring.min_recall"),
        ),
    ),
    "data": Use(_READING, _DATA),
    "data.root": Use((*_READING, "compare"), _DATA),
    "runs": Use(("compare",)),
    "data.download": Use(_READING, (*_DATA, Need(lambda now, _: not now.config.data.root, "data.root is given too"))),
    **dict.fromkeys(("data.size", "data.crop"), _SIZE),
    **dict.fromkeys(("data.rename", "data.drop", "data.levels"), Use((*_READING, "serve"), (_FOR_INT8,))),
    **dict.fromkeys(("data.background", "data.bands", "data.page"), Use((*_READING, "serve"), (_FOR_INT8,))),
    **dict.fromkeys(("data.split_seed", "data.val_share", "data.test_share"), _DRAW),
    **dict.fromkeys(("data.colours", "data.void", "data.mask_classes"), _MASKS),
    **dict.fromkeys(("data.columns", "data.delimiter"), _TABLES),
    "data.class_folders": Use(_READING, (*_DATA, _is_read_as("class folders", "folders"))),
    "data.classes": Use(
        _READING,
        (*_DATA, Need(_names_classes, "these labels have names already. data.drop and data.rename change them")),
    ),
    **dict.fromkeys(("model.network", "model.architecture"), Use(_WITH_MODEL)),
    **dict.fromkeys(("model.nms_iou", "model.vote_iou", "model.max_boxes"), _DECODING),
    **{f"model.{name}": Use(_FITTING, (_SAME_NETWORK,)) for name in ("stem", "max_stride", "token_stride")},
    **{
        f"model.{name}": Use((*_FITTING, "predict"), _STARTING_WEIGHTS) for name in ("encoder", "pretrained", "weights")
    },
    "model.width": Use(
        _FITTING, (_SAME_NETWORK, Need(_shapes_network(*encoders.BUILT_IN), "this network has no layers that it sizes"))
    ),
    "model.depth": Use(
        _FITTING, (_SAME_NETWORK, Need(_shapes_network("convnet", "mlp"), "it is for model=convnet and model=mlp"))
    ),
    **dict.fromkeys(
        ("model.bottom_up", "model.refine"),
        Use(_FITTING, (_SAME_NETWORK, Need(lambda now, _: now.kind.spatial, "it is for boxes and masks"))),
    ),
    "model.min_stride": Use(_FITTING, (Need(_shapes_network(), "it is for boxes and masks"),)),
    "model.resize": Use(
        _FITTING,
        (Need(lambda now, _: now.kind.croppable or now.config.model.resize != "crop", "it is for classification"),),
    ),
    "model.lr_factor": Use(
        _FITTING,
        (
            _LEARNS,
            Need(lambda now, _: now.config.optimizer.lr == AUTO, "optimizer.lr sets the rate already"),
        ),
    ),
}
"""By an option's key, or that of the nearest section above it."""
