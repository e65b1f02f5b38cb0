"""What each `auto` of a training run comes to. It follows from the data alone, never from the machine's speed."""

import math

from cv_pipeline.commands.reading import is_built_in
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.prepare import PreparedData
from cv_pipeline.targets import Boxes

_LONGER_FROM_SCRATCH = 1.25
_STEPS_PER_EPOCH = 60
_RATE_FOR_ONE_IMAGE, _RATES = 0.001, (0.003, 0.01)
_SMALL_INPUT = 128
_COCO_STYLE_MAX_BOXES = 300


def _within(value: float, limits: tuple[float, ...]) -> int:
    return round(min(max(value, limits[0]), limits[-1]))


def settle_recipe(settings: Settings, data: PreparedData, devices: int) -> None:
    """`devices` counts those of all machines."""
    train, resize = data.packs["train"].samples, data.size.resize
    side = max(resize.height, resize.width)
    settings.settle("data.size", side)
    batch_size = 2 ** round(math.log2(len(train) / _STEPS_PER_EPOCH))
    # BatchNorm needs two images on each device.
    settings.settle(
        "data.batch_size", max(2 * devices, _within(batch_size, settings.numbers("recipe.batch_size", 2, 2**16)))
    )
    # Larger batches give steadier gradients, and fewer steps to get anywhere.
    rate = _RATE_FOR_ONE_IMAGE * math.sqrt(settings.integer("data.batch_size", 2 * devices))
    settings.settle("optimizer.lr", round(min(max(rate, _RATES[0]), _RATES[1]), 4))
    settings.settle("schedule.averaging", settings["recipe.averaging"])
    settings.settle("model.pretrained", not is_built_in(settings) or settings.is_set("model.weights"))
    settings.settle("model.encoder", settings["recipe.encoder"] if settings.flag("model.pretrained") else "residual")
    scale = settings.number("recipe.length") * (1 if settings["model.pretrained"] else _LONGER_FROM_SCRATCH)
    epochs = _within(scale / math.sqrt(len(train)), settings.numbers("recipe.epochs", 1, 2**16))
    open_ended = settings.is_set("budget") or settings["trainer.max_steps"] not in (None, -1)
    settings.settle("trainer.max_epochs", -1 if open_ended else epochs)

    small = side <= _SMALL_INPUT
    settings.settle("model.min_stride", settings.integer("recipe.min_stride", 2) // (2 if small else 1))
    most_boxes = max((len(sample.target) for sample in train if isinstance(sample.target, Boxes)), default=0)
    settings.settle("model.max_boxes", max(_COCO_STYLE_MAX_BOXES, 2 * most_boxes))
