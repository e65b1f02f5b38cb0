"""What each `auto` of a training run comes to. It follows from the data alone, never from the machine's speed."""

import math

import numpy as np

from cv_pipeline.commands.reading import is_built_in
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.targets import Boxes

_LONGER_FROM_SCRATCH = 1.25
_RATE_FOR_ONE_IMAGE = 0.001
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


def settle_recipe(settings: Settings, data: PreparedData, devices: int) -> None:
    """`devices` counts those of all machines."""
    resize = data.size.resize
    settings.settle("data.size", data.size.size)
    settings.settle("data.crop", resize.width if resize.tiled else None)
    # Windows are counted by how many make up a usual image.
    inputs_per_image = max(1.0, (_USUAL_SIDE / resize.width) ** 2) if resize.tiled else 1.0
    images = data.packs["train"].inputs_per_epoch / inputs_per_image
    batch_size = _within(
        2 ** round(math.log2(images / settings.number("recipe.steps_per_epoch", 1))),
        settings.numbers("recipe.batch_size", 2, 2**16),
    )
    # BatchNorm needs two images on each device.
    settings.settle("data.batch_size", max(2 * devices, round(batch_size) * 2 ** int(math.log2(inputs_per_image))))
    # Larger batches give steadier gradients, and fewer steps to get anywhere.
    rate = _RATE_FOR_ONE_IMAGE * math.sqrt(settings.integer("data.batch_size", 2 * devices) / inputs_per_image)
    settings.settle("optimizer.lr", round(_within(rate, settings.numbers("recipe.lr", 0, 1)), 4))
    if "balance" in settings["loss"]:
        settings.settle("loss.balance", 0.0 if resize.tiled else _MILD_BALANCE)
    settings.settle("schedule.averaging", settings["recipe.averaging"])
    settings.settle("model.pretrained", not is_built_in(settings) or settings.is_set("model.weights"))
    settings.settle("model.encoder", settings["recipe.encoder"] if settings.flag("model.pretrained") else "residual")
    scale = settings.number("recipe.length") * (1 if settings["model.pretrained"] else _LONGER_FROM_SCRATCH)
    epochs = _within(scale / math.sqrt(images), settings.numbers("recipe.epochs", 1, 2**16))
    open_ended = settings.is_set("budget") or settings["trainer.max_steps"] not in (None, -1)
    settings.settle("trainer.max_epochs", -1 if open_ended else round(epochs))

    stride = settings.integer("recipe.min_stride", 2)
    # A box needs a few cells to be told from its neighbours. An outline can pass between cells.
    cells = 2 if data.dataset.kind is Boxes else 1
    fine = (
        data.size.small_objects < cells * stride if resize.tiled else max(resize.height, resize.width) <= _SMALL_INPUT
    )
    settings.settle("model.min_stride", stride // 2 if fine else stride)
    least_boxes = _COCO_STYLE_MAX_BOXES / inputs_per_image
    settings.settle(
        "model.max_boxes", max(_FEWEST_BOXES, round(least_boxes), (4 if resize.tiled else 2) * _most_boxes(data))
    )
