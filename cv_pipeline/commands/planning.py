"""All that a training run decides before torch is imported."""

from typing import NamedTuple

from cv_pipeline import ranks
from cv_pipeline.commands.launching import settle_devices
from cv_pipeline.commands.reading import (
    chosen_crop,
    chosen_size,
    chosen_task,
    chosen_threshold,
    data_options,
    is_built_in,
    split_options,
)
from cv_pipeline.commands.recipe import settle_recipe
from cv_pipeline.commands.request import Request
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.prepare import PreparedData, prepare_for_training, read_dataset
from cv_pipeline.data.sizing import native_size
from cv_pipeline.data.summary import summary_lines
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import read_card


class Plan(NamedTuple):
    settings: Settings
    options: DataOptions
    data: PreparedData
    source: ModelCard | None
    """The model to fine-tune."""
    devices: list[int]
    """This machine's."""


def _source(settings: Settings) -> ModelCard | None:
    if not settings.is_set("weights"):
        return None
    if settings.file("weights").suffix.lower() == ".onnx":
        raise InputError("An ONNX file cannot be trained further. Give the run's model.safetensors as weights=.")
    return read_card(settings.file("weights"))


def plan(request: Request) -> Plan:
    early = request.composer.before_task()
    chosen_threshold(early)
    if early.is_set("budget"):
        early.number("budget", 1)
    source, size, devices = _source(early), chosen_size(early), settle_devices(early)
    task = chosen_task(early) or (source.task if source and is_built_in(early) else None)
    options = data_options(early, task, split_options(source.data) if source else None)
    dataset = read_dataset(options, task)
    settings = request.composer.for_task(dataset.task)
    settings["data"] = early["data"]
    crop = chosen_crop(early)
    if size is None and source and source.task == dataset.task:
        if not dataset.kind.spatial:
            size = source.resize.width
        elif source.resize.tiled and crop == "auto" and "train" in dataset.splits:
            size, crop = round(source.resize.scale * native_size(dataset)), source.resize.width
    data = prepare_for_training(dataset, options, size, crop)
    say(summary_lines(data.dataset))
    say(f"Input: {data.size}")
    settle_recipe(settings, data, max(ranks.count(), len(devices)))
    return Plan(settings, options, data, source, devices)
