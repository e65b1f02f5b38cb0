"""`train`: check and pack the data, fit a model, and score the best one."""

from typing import NamedTuple

from cv_pipeline.commands.reading import chosen_size, chosen_task, chosen_threshold, data_options
from cv_pipeline.commands.recipe import settle_recipe
from cv_pipeline.commands.request import Request, Run, run_folder
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.prepare import PreparedData, prepare_for_training, read_dataset
from cv_pipeline.data.summary import summary_lines
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import read_card


class Plan(NamedTuple):
    """All that is decided before torch is imported."""

    settings: Settings
    options: DataOptions
    data: PreparedData
    source: ModelCard | None
    """The model to fine-tune."""


def plan(request: Request, early: Settings) -> Plan:
    source = None
    if early.is_set("weights"):
        if early.file("weights").suffix.lower() == ".onnx":
            raise InputError("An ONNX file cannot be trained further. Give the run's model.safetensors as weights=.")
        source = read_card(early.file("weights"))
    task = chosen_task(early) or (source.task if source and not early.is_set("data.root") else None)
    options = data_options(early, task, source.data | {"classes": None, "void": None} if source else None)
    size = chosen_size(early)
    dataset = read_dataset(options, task)
    settings = request.composer.for_task(dataset.task)
    settings["data"] = early["data"]
    if size is None and source and source.task == dataset.task and not dataset.kind.spatial:
        size = source.resize.width
    data = prepare_for_training(dataset, options, size)
    say(summary_lines(data.dataset))
    say(f"Input: {data.size.resize.width}×{data.size.resize.height} ({data.size.reason})")
    settle_recipe(settings, data)
    return Plan(settings, options, data, source)


def run(request: Request) -> Run:
    early = request.composer.before_task()
    chosen_threshold(early)
    if early.is_set("budget"):
        early.number("budget", 1)
    with run_folder(early, "train") as folder:
        planned = plan(request, early)
        from cv_pipeline.commands.fitting import fit_and_score

        return fit_and_score(request, planned.settings, planned.data, planned.options, planned.source, folder)
