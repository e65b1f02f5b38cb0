"""What each `auto` of a training run comes to. It follows from the data and the budget, never from the machine."""

import math

import numpy as np

from cv_pipeline.commands.reading import is_built_in
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.targets import Boxes

_LONGER_FROM_SCRATCH = 1.25
_STEPS_PER_EPOCH = 60
_RATE_FOR_ONE_IMAGE, _RATES = 0.001, (0.003, 0.01)
_LAPTOP_PIXELS_PER_SECOND = 4e6
_MILD_BALANCE = 0.25
_SMALL_INPUT = 128
_USUAL_SIDE = 320
_COCO_STYLE_MAX_BOXES, _FEWEST_BOXES = 300, 30


def _within(value: float, limits: tuple[float, ...]) -> float:
    return min(max(value, limits[0]), limits[-1])


def _most_boxes(data: PreparedData) -> int:
    """In one input: an image, or a cell of a grid of tiles."""
    resize, most = data.size.resize, 0
    for boxes in (sample.target for sample in data.packs["train"].samples if isinstance(sample.target, Boxes)):
        if resize.tiled and len(boxes) > most:
            cells = boxes.xyxy[:, :2] * resize.scale // resize.width
            most = max(most, int(np.unique(cells, axis=0, return_counts=True)[1].max()))
        elif not resize.tiled:
            most = max(most, len(boxes))
    return most


def _inputs_per_image(data: PreparedData) -> float:
    """Windows are counted by how many of them make up a usual image."""
    resize = data.size.resize
    return max(1.0, (_USUAL_SIDE / resize.width) ** 2) if resize.tiled else 1.0


def _settle_model(settings: Settings, data: PreparedData) -> None:
    resize, stride = data.size.resize, settings.integer("recipe.min_stride", 2)
    settings.settle("model.pretrained", not is_built_in(settings) or settings.is_set("model.weights"))
    settings.settle("model.encoder", settings["recipe.encoder"] if settings.flag("model.pretrained") else "residual")
    # A box needs a few cells to be told from its neighbours. An outline can pass between cells.
    cells = 2 if data.dataset.kind is Boxes else 1
    fine = (
        data.size.small_objects < cells * stride if resize.tiled else max(resize.height, resize.width) <= _SMALL_INPUT
    )
    settings.settle("model.min_stride", stride // 2 if fine else stride)
    usual = max(_FEWEST_BOXES, round(_COCO_STYLE_MAX_BOXES / _inputs_per_image(data)))
    settings.settle("model.max_boxes", max(usual, (4 if resize.tiled else 2) * _most_boxes(data)))


def _settle_steps(settings: Settings, data: PreparedData, devices: int) -> None:
    inputs, per_image, resize = data.packs["train"].inputs_per_epoch, _inputs_per_image(data), data.size.resize
    length = settings.number("recipe.length") * (1 if settings["model.pretrained"] else _LONGER_FROM_SCRATCH)
    epochs = round(_within(length / math.sqrt(inputs / per_image), settings.numbers("recipe.epochs", 1, 2**16)))
    open_ended = settings.is_set("budget") or settings["trainer.max_steps"] not in (None, -1)
    settings.settle("trainer.max_epochs", -1 if open_ended else epochs)

    # One large image holds many labels. So when time is short, more steps pay better than steadier ones.
    usual_seconds = epochs * inputs * resize.height * resize.width / _LAPTOP_PIXELS_PER_SECOND
    hurried = data.dataset.kind.spatial and settings.is_set("budget") and settings["budget"] < usual_seconds / 2
    batch_size = 2.0 ** (round(math.log2(inputs / per_image / _STEPS_PER_EPOCH)) - hurried)
    batch_size = round(_within(batch_size, settings.numbers("recipe.batch_size", 2, 2**16)))
    # BatchNorm needs two images on each device.
    settings.settle("data.batch_size", max(2 * devices, batch_size * 2 ** int(math.log2(per_image))))
    # Larger batches give steadier gradients, and fewer steps to get anywhere.
    rate = _RATE_FOR_ONE_IMAGE * math.sqrt(settings.integer("data.batch_size", 2 * devices) / per_image)
    settings.settle("optimizer.lr", round(_within(rate, _RATES) * settings.number("model.lr_factor"), 4))


def settle_recipe(settings: Settings, data: PreparedData, devices: int) -> None:
    """`devices` counts those of all machines."""
    resize = data.size.resize
    settings.settle("data.size", data.size.size)
    settings.settle("data.crop", resize.width if resize.tiled else None)
    settings.settle("schedule.averaging", settings["recipe.averaging"])
    if "balance" in settings["loss"]:
        settings.settle("loss.balance", 0.0 if resize.tiled else _MILD_BALANCE)
    _settle_model(settings, data)
    _settle_steps(settings, data, devices)
