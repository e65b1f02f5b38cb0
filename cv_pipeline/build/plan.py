"""All that a training run decides before torch is imported."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from cv_pipeline import ranks
from cv_pipeline.build.choosing.anomaly import size_for_anomalies
from cv_pipeline.build.choosing.chooser import choose_model
from cv_pipeline.build.choosing.costs import FULL_STRIDE
from cv_pipeline.build.choosing.gpus import gains_from
from cv_pipeline.build.dataset import as_read, data_options, split_options, with_reading
from cv_pipeline.build.devices import idle_gpus, local_devices
from cv_pipeline.build.history import history_of, with_doubts, with_validation
from cv_pipeline.build.pseudo_labels import with_pseudo_labels
from cv_pipeline.build.recipe import settle_recipe
from cv_pipeline.build.usage import refuse_unused
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.data_section import Data
from cv_pipeline.config.overrides import key_of
from cv_pipeline.config.request import Request
from cv_pipeline.config.section import AUTO, refusal
from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.edits import from_splits_table
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.dataset.sizing import Crop, choose_size, native_size
from cv_pipeline.data.dataset.summary import summary_lines
from cv_pipeline.data.loading.prepared import PreparedData, prepare_for_training
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import digest_of
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import is_export, read_card
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Anomaly

_MOST_WHOLE_SIZE = 4096


@dataclass(frozen=True)
class Plan:
    config: Config
    """With a task, and with every `auto` settled but those that depend on the machine. It is what the run saves."""
    options: DataOptions
    data: PreparedData
    source: ModelCard | None
    """The model to fine-tune."""
    teacher: ModelCard | None
    history: History
    """What those two have seen."""
    devices: list[int]
    """This machine's."""


def _given_model(config: Config, key: str) -> ModelCard | None:
    if config.get(key) is None:
        return None
    if is_export(path := config.file(key)):
        use = "be trained further" if key == "weights" else "teach"
        raise InputError(f"An export cannot {use}. Give the run's model.safetensors as {key}=.")
    return read_card(path)


def _refuse_unsuited(teacher: ModelCard, dataset: Dataset) -> None:
    if not TASKS[dataset.task].trains_layers:
        raise InputError(f"task={dataset.task} trains no layers, so it has no use for a teacher. Leave out teacher=.")
    if teacher.task != dataset.task:
        raise InputError(f"The teacher is a model for {teacher.task}, and this run is for {dataset.task}.")
    ours, theirs = {*dataset.classes, *dataset.skeleton.names}, {*teacher.classes, *teacher.decoding.points}
    if ours != theirs:
        raise InputError(
            f"Only one of the teacher and the data has {some(sorted(ours ^ theirs))}. "
            "Give the data.* options that it was trained with, or train it again on this data."
        )


def _size_of(teacher: ModelCard, asked: Data, dataset: Dataset) -> tuple[int | None, Crop]:
    """A student that sees less than its teacher cannot learn what that knows."""
    size, crop = _size_and_crop(asked, dataset, teacher)
    is_whole = not teacher.resize.tiled and not isinstance(crop, int)
    return size or (max(teacher.resize.width, teacher.resize.height) if is_whole else None), crop


def _size_and_crop(asked: Data, dataset: Dataset, source: ModelCard | None) -> tuple[int | None, Crop]:
    """A model that is fine-tuned keeps its size, or its tiling."""
    if asked.size != AUTO:
        if asked.size > _MOST_WHOLE_SIZE and not isinstance(asked.crop, int):
            raise refusal("data.size", asked.size, f"a whole number from 16 to {_MOST_WHOLE_SIZE}, or data.crop too")
        return asked.size, asked.crop
    if source and source.task == dataset.task:
        if not dataset.kind.spatial:
            return source.resize.width, asked.crop
        if source.resize.tiled and asked.crop == AUTO and "train" in dataset.splits:
            return round(source.resize.scale * native_size(dataset)), source.resize.width
    return None, asked.crop


def _as_before(dataset: Dataset, earlier_splits: Path | None) -> Dataset:
    """A run that is resumed keeps its splits, also if this version would draw others."""
    if earlier_splits is None:
        return dataset
    return replace(dataset, samples=from_splits_table(dataset.samples, dataset.root, earlier_splits))


def _with_live_augmentation(request: Request, dataset: Dataset) -> Config:
    """A transformer's cached views of whole images are only mirrored and shrunk. Other wishes need it to run live."""
    config, overrides = request.config, request.overrides if not dataset.kind.spatial else ()
    wishes = [one for one in overrides if re.match(r"\+*augment(?!\.flip_|=none$|=whole$)", one)]
    if wishes and config.model.views not in (AUTO, 0):
        raise InputError(
            f"{key_of(wishes[0])} has no effect on the cached views of model.views. Leave one of them out."
        )
    return config.settle({"model.views": 0}) if wishes else config


def plan_training(request: Request, *, may_spread: bool = False) -> Plan:
    """With `may_spread`, a long run takes all the GPUs unless the user has chosen."""
    asked = request.config
    source, teacher, devices = (
        _given_model(asked, "weights"),
        _given_model(asked, "teacher"),
        local_devices(asked.trainer),
    )
    models = {asked.file(key): card for key, card in (("weights", source), ("teacher", teacher)) if card}
    first = teacher or source
    # Left to the labels, a model of masks, points or angles would become a plain detector.
    task = asked.task or (first.task if first and (asked.data.is_built_in or TASKS[first.task].fields) else None)
    # A student reads the data as its teacher did.
    options = data_options(asked, task, teacher.data if teacher else split_options(source.data) if source else None)
    histories = {path: history_of(path, card, options.cache_dir) for path, card in models.items()}
    dataset = read_dataset(options, task, histories=list(histories.values()))
    dataset = _as_before(with_validation(with_doubts(dataset, histories), options), request.earlier_splits)
    options = as_read(options, dataset)

    request = request.for_task(dataset.task)
    refuse_unused(request, dataset, source)
    if source and not (TASKS[source.task].trains_layers and TASKS[dataset.task].trains_layers):
        raise InputError(
            "An anomaly model is made afresh from its good images in one pass, and starts no other. Leave out weights=."
        )
    config = _with_live_augmentation(request, dataset)
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    config = config.settle({"model.resize": "crop" if source and source.resize.mode == "crop" else "letterbox"})
    asked_size = _size_and_crop(config.data, dataset, source)
    if teacher:
        _refuse_unsuited(teacher, dataset)
        dataset = replace(dataset, teacher=(config.file("teacher").name, digest_of(config.file("teacher"))))
        asked_size = asked_size if source else _size_of(teacher, config.data, dataset)
        if not source:
            # The last stage pays where one label or box covers much of the image.
            config = config.settle(
                {"model.max_stride": teacher.architecture.max_stride if dataset.kind.spatial else FULL_STRIDE}
            )
        if config.data.unlabelled:
            dataset = with_pseudo_labels(dataset, config, teacher, options, list(histories.values()))
    config, size, choice = choose_model(config, dataset, options.cache_dir, is_alone=request.group is None)
    if size is None and dataset.kind is Anomaly:
        size = size_for_anomalies(dataset, *asked_size)
    size = size or choose_size(dataset, *asked_size, centre_crop=config.model.resize == "crop")
    if teacher and not source and config.data.size == config.data.crop == AUTO:
        size = size._replace(reason="the teacher's")
    data = prepare_for_training(dataset, options, size)
    say(summary_lines(data.dataset))
    say(f"Input: {data.size}")
    if choice:
        say(choice)
    unsettled = with_reading(config, options)
    config = settle_recipe(unsettled, data, source, max(ranks.count(), len(devices)))
    if may_spread and (gpus := idle_gpus(config.trainer)) > 1 and gains_from(gpus, unsettled, config, data):
        unsettled = unsettled.updated({key: config.get(key) for key in ("augment.flip_horizontal", "augment.window")})
        config, devices = settle_recipe(unsettled, data, source, gpus, is_spread=True), list(range(gpus))
    if config.augment and config.augment.window:
        say(f"Training on windows of {config.augment.window} pixels, half of them on objects.")
    return Plan(config, options, data, source, teacher, reduce(History.joined, histories.values(), History()), devices)
