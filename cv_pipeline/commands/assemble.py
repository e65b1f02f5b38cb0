"""From the config and the prepared data to a DataModule and a LightningModule."""

import inspect
from collections import ChainMap
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from cv_pipeline.commands.building import factory, own_network, subclass
from cv_pipeline.commands.reading import options_to_store
from cv_pipeline.commands.scoring import scorer_maker, untuned_decoding
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.augment import Augment
from cv_pipeline.data.module import PackDataModule
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import build_network, check_buildable, start_from
from cv_pipeline.nets.encoders import BUILT_IN
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.pretrained import find_pretrained, timm_architecture
from cv_pipeline.nets.spec import OWN, Architecture
from cv_pipeline.tasks.base import MakeOptimizer, TaskModule
from cv_pipeline.tasks.losses import TrainingLabels
from cv_pipeline.tasks.schedule import Schedule

_STRIDES = (2, 4, 8, 16, 32)


def data_module(settings: Settings, data: PreparedData) -> PackDataModule:
    zoom = settings.numbers("augment.zoom", 0.05, 20)
    amounts = {
        field.name: settings.number(f"augment.{field.name}", 0, 1) for field in fields(Augment) if field.name != "zoom"
    }
    if not isinstance(settings["augment.transforms"], list):
        raise settings.refuse("augment.transforms", "a list of Albumentations transforms")
    module = PackDataModule(
        data,
        batch_size=settings.integer("data.batch_size", 2),
        augment=Augment(zoom=(min(zoom), max(zoom)), **amounts),
        transforms=settings["augment.transforms"],
        seed=settings.integer("seed", high=2**32 - 1),
    )
    if module.stage:
        # A transform that cannot work is found before the run leaves anything behind.
        module.first_batch()
    return module


def _new_network(settings: Settings, card_fields: dict[str, Any]) -> tuple[ModelCard, Network]:
    own, name = own_network(settings), str(settings["model.encoder"])
    max_stride = settings.choice("model.max_stride", _STRIDES[1:])
    architecture = Architecture(
        encoder=OWN if own else name if name in BUILT_IN else timm_architecture(name),
        width=settings.integer("model.width", 2, 4096),
        depth=settings.integer("model.depth", 1, 16),
        min_stride=min(max_stride, settings.choice("model.min_stride", _STRIDES)),
        max_stride=max_stride,
    )
    if architecture.encoder in (OWN, *BUILT_IN) or not settings.flag("model.pretrained"):
        if settings.is_set("model.weights"):
            raise InputError(
                "model.weights is for a pretrained timm encoder. To start from a model file of ours, use weights=FILE."
            )
        settings["model.pretrained"] = False
        card = ModelCard(**card_fields, architecture=architecture, starting_weights=None)
        return card, build_network(card, own=own)

    pretrained = find_pretrained(name, settings.path("model.weights"))
    architecture = replace(architecture, mean=pretrained.mean, std=pretrained.std)
    card = ModelCard(
        **card_fields,
        architecture=architecture,
        starting_weights={"name": pretrained.name, "licence": pretrained.licence},
    )
    try:
        return card, build_network(card, encoder_weights=pretrained.file)
    except Exception as error:
        if isinstance(error, InputError) or not settings.is_set("model.weights"):
            raise
        raise InputError(
            f"model.weights={settings['model.weights']} does not hold timm's weights for {name}. "
            "Name its model.encoder."
        ) from error


def _fine_tuned_network(
    settings: Settings, card_fields: dict[str, Any], path: Path, source: ModelCard
) -> tuple[ModelCard, Network]:
    own = own_network(settings)
    check_buildable(path, source, own)
    architecture = source.architecture
    if source.task != card_fields["task"]:
        architecture = replace(
            architecture, min_stride=min(architecture.max_stride, settings.choice("model.min_stride", _STRIDES))
        )
    card = ModelCard(**card_fields, architecture=architecture, starting_weights=source.starting_weights)
    network = build_network(card, own=own)
    start_from(network, card, path, source)
    return card, network


def _loss(settings: Settings, data: PreparedData) -> torch.nn.Module:
    make, task = factory(settings, "loss"), data.dataset.task
    if task not in getattr(make.func, "tasks", [task]):
        raise InputError(f"The loss {make.func.__name__} does not suit {task}. Leave out loss= to get the task's own.")
    if make.func.__module__.startswith("cv_pipeline."):
        for name in make.keywords.keys() - {"class_weights", "reduction"}:
            settings.number(f"loss.{name}", high=1 if name == "label_smoothing" else 100)
    labels = TrainingLabels(
        task, data.dataset.classes, data.dataset.label_counts("train").tolist(), len(data.dataset.splits["train"])
    )
    loss: torch.nn.Module = make(**({"labels": labels} if "labels" in inspect.signature(make).parameters else {}))
    return loss


def _optimizer(settings: Settings) -> MakeOptimizer:
    settings.number("optimizer.lr")
    make = factory(settings, "optimizer")
    if make.keywords.get("fused") and settings["trainer.gradient_clip_val"]:
        # Lightning cannot clip for an optimiser that unscales gradients itself.
        make.keywords["fused"] = False
    try:
        make([torch.nn.Parameter(torch.zeros(1))])
    except (TypeError, ValueError) as error:
        raise InputError(f"{make.func.__name__} refuses the optimizer.* options: {error}") from None
    return make


def task_module(settings: Settings, data: PreparedData, options: DataOptions, source: ModelCard | None) -> TaskModule:
    """`source` is the card of the model to fine-tune."""
    card_fields = {
        "task": data.dataset.task,
        "classes": data.dataset.classes,
        # The training file's ids come first, and win.
        "category_ids": dict(ChainMap(*data.dataset.coco_ids().classes.values())),
        "resize": data.size.resize,
        "decoding": replace(
            untuned_decoding(settings, data.dataset),
            nms_iou=settings.number("model.nms_iou", 0, 1),
            vote_iou=settings.number("model.vote_iou", 0, 1) if settings.is_set("model.vote_iou") else None,
            max_boxes=settings.integer("model.max_boxes", 1),
        ),
        "data": options_to_store(options),
    }
    schedule = Schedule(
        warmup=settings.number("schedule.warmup", 0, 1),
        decay=settings.number("schedule.decay", 0, 1),
    )
    parts = {
        "loss": _loss(settings, data),
        "optimizer": _optimizer(settings),
        "scorer": scorer_maker(settings, data.dataset, data.dataset.classes, quick=True),
        "batch_size": settings.integer("data.batch_size", 2),
    }
    torch.manual_seed(settings.integer("seed", high=2**32 - 1))
    if source is None:
        card, network = _new_network(settings, card_fields)
    else:
        card, network = _fine_tuned_network(settings, card_fields, settings.file("weights"), source)
    settings.settle("model.frozen", settings["recipe.frozen"] if card.starting_weights else 0)
    if frozen := settings.choice("model.frozen", (0, *_STRIDES)):
        network.freeze(frozen)
    module: TaskModule = subclass(settings, "recipe.module", TaskModule)(card, network, schedule=schedule, **parts)
    return module
