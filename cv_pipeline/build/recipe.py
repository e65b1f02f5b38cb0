"""What each `auto` of a training run comes to. It follows from the data, the budget and the chosen model."""

import math
from dataclasses import replace

import numpy as np

from cv_pipeline import ranks
from cv_pipeline.build.choosing.costs import (
    FULL_STRIDE,
    LAPTOP_PIXELS_PER_SECOND,
    LIGHT_STRIDE,
    Means,
    plain_transformer,
)
from cv_pipeline.build.choosing.localisation import settle_localisation
from cv_pipeline.build.choosing.windows import refuse_unsuited_window, worthwhile_window
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.section import AUTO, refusal, settled
from cv_pipeline.config.sections import Config, Recipe
from cv_pipeline.console import say
from cv_pipeline.data.loading.flips import mirror_changes_labels
from cv_pipeline.data.loading.prepared import PreparedData
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets import architectures, encoders
from cv_pipeline.records import Dataset
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Anomaly, Instances, Mask

_LONGER_FROM_SCRATCH = 1.25
_STEPS_PER_EPOCH, _LEAST_STEPS_PER_EPOCH = 60, 15
_RATE_FOR_ONE_IMAGE, _RATES = 0.001, (0.003, 0.01)
_MOST_LOGITS = 2**28
"""For the masks of one device's batch. The loss holds about a gigabyte for so many."""
_TRAINED_BLOCKS, _VIEWS = 4, 2
_GENTLER_WITH_BLOCKS, _GENTLER_WITH_GOOD_FEATURES = 0.5, 0.25
_MILD_BALANCE = 0.25
_SMALL_INPUT = 128
_USUAL_SIDE = 320
_SHORT_FOR_WHOLE_INPUTS, _SHORT_EVEN_IF_DENSE = 0.6, 0.25
"""Of the usual epochs' time. Windows learn sooner, and whole inputs end a little higher."""
_NEEDS = {
    "model.token_stride": "It needs a pretrained vision transformer as model.encoder.",
    "model.stem": "It needs a pretrained vision transformer as model.encoder, and boxes or masks.",
    "model.trained_blocks": "It needs a pretrained vision transformer as model.encoder, and whole-image labels.",
    "model.views": "It needs a pretrained vision transformer as model.encoder, no tiles and no augment.transforms.",
}
_COCO_STYLE_MAX_BOXES, _RICHER_MAX_BOXES, _FEWEST_BOXES = 300, 100, 30


def _within(value: float, limits: tuple[float, ...]) -> float:
    return min(max(value, limits[0]), limits[-1])


def usual_epochs(recipe: Recipe, images: float, factor: float = 1) -> int:
    return round(_within(recipe.length * factor / math.sqrt(images), recipe.epochs))


def usual_pixels(config: Config, dataset: Dataset, resize: Resize) -> float:
    """That a run of the usual length trains on, with whole inputs."""
    assert config.recipe is not None
    images = len(dataset.splits["train"])
    return usual_epochs(config.recipe, images) * images * resize.height * resize.width


def _most_boxes(data: PreparedData) -> int:
    """In one input: an image, or a cell of a grid of tiles."""
    resize, most = data.size.resize, 0
    for boxes in (sample.target for sample in data.packs["train"].samples if isinstance(sample.target, Instances)):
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


def _settle_start(config: Config, recipe: Recipe, task: str, source: ModelCard | None) -> Config:
    """The architecture, the encoder, and the weights that they start from."""
    model = config.model
    pretrained = (
        (not config.data.is_built_in or model.weights is not None) if model.pretrained == AUTO else model.pretrained
    )
    encoder = model.encoder if model.encoder != AUTO else recipe.encoder if pretrained else "residual"
    if source is None:
        pretrained &= model.network is None and encoder not in encoders.BUILT_IN
        if model.weights and not pretrained:
            raise InputError(
                "model.weights is for a pretrained timm encoder. To start from a model file of ours, use weights=FILE."
            )
    if model.architecture not in (AUTO, *architectures.BUILT_IN) and "." not in model.architecture:
        choices = f"one of {', '.join(architectures.BUILT_IN)}, or the import path of your own"
        raise refusal("model.architecture", model.architecture, choices)
    architecture = source.architecture.name if source and source.task == task else TASKS[task].architecture
    return config.updated({"model.pretrained": pretrained, "model.encoder": encoder}).settle(
        {"model.architecture": architecture}
    )


def _settle_transformer(config: Config, recipe: Recipe, data: PreparedData, source: ModelCard | None) -> Config:
    """How a pretrained vision transformer is read and trained. Any other encoder has none of these options."""
    model, is_spatial, stem = config.model, data.dataset.kind.spatial, None
    if source:
        stride, stem = source.architecture.token_stride, source.architecture.stem
        if stride and is_spatial and not stem:
            raise InputError(
                f"weights={config.weights} holds a transformer for whole images, which cannot start a model for "
                f"{data.dataset.task}. Leave out weights."
            )
    else:
        transformer = plain_transformer(model.encoder) if model.pretrained else None
        # With no token stride it is read as any other timm model.
        stride = transformer.patch if transformer and model.token_stride is not None else None
        # Masks are as good with a stem from random weights, which is quicker. Local weights ask for no download.
        stem = recipe.encoder if data.dataset.kind is Instances and not model.weights else "residual"
    is_frozen = not TASKS[data.dataset.task].trains_layers
    is_cacheable = not data.size.resize.tiled and not (config.augment and config.augment.transforms)
    usual = {
        "model.token_stride": stride,
        "model.stem": stem if stride and is_spatial and not is_frozen else None,
        "model.trained_blocks": _TRAINED_BLOCKS if stride and not is_spatial else 0,
        "model.views": (1 if is_frozen else _VIEWS) if stride and is_cacheable else 0,
    }
    config = config.settle(usual)
    for key, value in usual.items():
        if config.get(key) and not value:
            raise InputError(f"{key} does not apply here. {_NEEDS[key]}")
    named = plain_transformer(model.encoder)
    if named and settled(config.model.trained_blocks) > named.blocks:
        raise refusal("model.trained_blocks", config.model.trained_blocks, f"a whole number from 0 to {named.blocks}")
    if usual["model.stem"] and config.model.stem in (None, "linear", "mlp"):
        raise refusal("model.stem", config.model.stem, "auto, convnet or a convolutional timm model")
    return config


def _settle_frozen(config: Config, recipe: Recipe, source: ModelCard | None) -> Config:
    """Only stages that were pretrained elsewhere."""
    is_pretrained = source.starting_weights if source else config.model.pretrained
    return config.settle(
        {"model.frozen": recipe.frozen if is_pretrained and config.model.stem not in encoders.BUILT_IN else 0}
    )


def _settle_flips(config: Config, data: PreparedData) -> Config:
    augment, skeleton = config.augment, data.dataset.skeleton
    if augment and skeleton.names and skeleton.mirrored is None:
        if augment.flip_horizontal not in (AUTO, 0) or augment.flip_vertical:
            raise InputError(
                "A flip swaps left and right keypoints, and their names do not tell the pairs. "
                "Add data.flip_pairs={a:b,c:d}, or {} if there are none, or leave the flips out."
            )
        say("Flips are off: data.flip_pairs does not say which keypoints change places.")
        return config.settle({"augment.flip_horizontal": 0.0})
    if augment is None or augment.flip_horizontal != AUTO:
        return config
    if data.dataset.kind is Anomaly:
        # A mirrored part may be a wrong one, and good images cannot tell.
        return config.settle({"augment.flip_horizontal": 0.0})
    if is_handed := mirror_changes_labels(data.packs["train"]):
        say("Flips are off: the labels depend on left and right.")
    return config.settle({"augment.flip_horizontal": 0.0 if is_handed else 0.5})


def _settle_window(config: Config, data: PreparedData, source: ModelCard | None) -> Config:
    """A budget that is short for whole inputs gets windows, where those pay."""
    if config.augment is None:
        return config
    network, dataset, resize = source.architecture if source else config.model, data.dataset, data.size.resize
    backbone, is_live = network.stem or network.encoder, bool(network.token_stride and not config.model.views)
    refuse_unsuited_window(config, dataset, resize, backbone, is_live=is_live)
    if (budget := config.budget) and (found := worthwhile_window(config, dataset, resize, backbone, is_live=is_live)):
        share = ranks.from_first(lambda: budget / Means(config).light_seconds(usual_pixels(config, dataset, resize)))
        if share < (_SHORT_FOR_WHOLE_INPUTS if found.is_sparse else _SHORT_EVEN_IF_DENSE):
            config = config.settle({"augment.window": found.side})
    config = config.settle({"augment.window": None})
    if (window := config.get("augment.window")) and window >= max(resize.height, resize.width):
        say(f"Training on whole inputs: they are no larger than augment.window={window}.")
        return config.updated({"augment.window": None})
    return config


def _settle_head(config: Config, recipe: Recipe, data: PreparedData) -> Config:
    resize, stride = data.size.resize, recipe.min_stride
    # A box needs a few cells to be told from its neighbours. An outline can pass between cells.
    cells = 2 if data.dataset.kind is Instances else 1
    fine = (
        data.size.small_objects < cells * stride if resize.tiled else max(resize.height, resize.width) <= _SMALL_INPUT
    )
    # Each of the richer tasks' objects takes time, and COCO's scores count no more than a hundred.
    most = _RICHER_MAX_BOXES if TASKS[data.dataset.task].fields else _COCO_STYLE_MAX_BOXES
    usual = max(_FEWEST_BOXES, round(most / _inputs_per_image(data)), (4 if resize.tiled else 2) * _most_boxes(data))
    return config.settle(
        {
            "model.min_stride": stride // 2 if fine else stride,
            "model.nms_iou": 0.6,
            "model.vote_iou": 0.65,
            "model.max_boxes": 1 if data.dataset.skeleton.is_single and not resize.tiled else usual,
        }
    )


def _settle_steps(config: Config, recipe: Recipe, data: PreparedData, devices: int, is_spread: bool) -> Config:
    inputs, per_image, resize = data.packs["train"].inputs_per_epoch, _inputs_per_image(data), data.size.resize
    epochs = usual_epochs(recipe, inputs / per_image, 1 if config.model.pretrained else _LONGER_FROM_SCRATCH)
    open_ended = config.budget is not None or config.trainer.counts_steps
    if config.trainer.max_epochs == 0 or (config.trainer.max_epochs == -1 and not open_ended):
        raise refusal("trainer.max_epochs", config.trainer.max_epochs, "a whole number from 1 up, or a budget")

    # One large image holds many labels. So when time is short, more steps pay better than steadier ones.
    pixels = resize.pixels_within(config.get("augment.window") if config.augment else None)
    usual_seconds = epochs * inputs * pixels / LAPTOP_PIXELS_PER_SECOND
    hurried = data.dataset.kind.spatial and config.budget is not None and config.budget < usual_seconds / 2
    batch_size = 2.0 ** (round(math.log2(inputs / per_image / _STEPS_PER_EPOCH)) - hurried)
    batch_size = round(_within(batch_size, recipe.batch_size)) * 2 ** int(math.log2(per_image))
    if is_spread:
        # A GPU takes about as long over a part of a small batch as over the whole, so each gets a whole one.
        batch_size = max(batch_size, min(batch_size * devices, inputs // _LEAST_STEPS_PER_EPOCH))
    if data.dataset.kind is Mask:
        logits = len(data.dataset.classes) * resize.height * resize.width
        batch_size = min(batch_size, 2 ** int(math.log2(max(1, _MOST_LOGITS * devices / logits))))
    # BatchNorm needs two images on each device.
    config = config.settle({"data.batch_size": max(2 * devices, batch_size)})
    if (batch_size := settled(config.data.batch_size)) < 2 * devices:
        raise refusal("data.batch_size", batch_size, f"a whole number from {2 * devices} up")
    # Larger batches give steadier gradients, and fewer steps to get anywhere.
    rate = _within(_RATE_FOR_ONE_IMAGE * math.sqrt(batch_size / per_image), _RATES)
    rate *= _GENTLER_WITH_BLOCKS if config.model.trained_blocks else 1
    is_last_stage_alone = (config.model.frozen, config.model.max_stride) == (LIGHT_STRIDE, FULL_STRIDE)
    # At a large input, such as a teacher's, the pretrained features are good already.
    is_good_already = config.teacher or (is_last_stage_alone and resize.width >= _SMALL_INPUT)
    if is_good_already and config.model.pretrained and not data.dataset.kind.spatial:
        rate *= _GENTLER_WITH_GOOD_FEATURES
    # To significant digits, so that a small factor does not round it to 0.
    rate = float(f"{round(rate, 4) * config.model.lr_factor:.3g}")
    # More passes would add nothing to a memory of patches.
    is_endless = open_ended and TASKS[data.dataset.task].trains_layers
    return config.settle({"trainer.max_epochs": -1 if is_endless else epochs, "optimizer.lr": rate})


def _without_idle_validation(config: Config, data: PreparedData) -> Config:
    """After one pass there is no epoch to choose. And the windows of a bad image are mostly good."""
    if data.size.resize.tiled and config.metrics:
        raise InputError("metrics.* needs whole images with task=anomaly. Add data.crop=null, or leave it out.")
    is_costly = config.model.token_stride and config.trainer.max_epochs == 1 and not config.metrics
    return config.updated({"trainer.limit_val_batches": 0}) if data.size.resize.tiled or is_costly else config


def settle_recipe(
    config: Config, data: PreparedData, source: ModelCard | None, devices: int, *, is_spread: bool = False
) -> Config:
    """`source` is the model to fine-tune. `devices` counts those of all machines; `is_spread` if we chose them."""
    recipe, loss, resize = config.recipe, config.loss, data.size.resize
    assert recipe is not None
    config = _settle_start(config, recipe, data.dataset.task, source)
    if data.dataset.kind is Anomaly and not config.model.pretrained:
        # Random weights keep only what is local.
        config = config.settle({"model.min_stride": 4, "model.max_stride": 8})
    if loss and loss.arguments.get("balance") == AUTO:
        balanced = {**loss.arguments, "balance": 0.0 if resize.tiled else _MILD_BALANCE}
        config = replace(config, loss=replace(loss, arguments=balanced))
    config = config.settle(
        {
            "data.size": data.size.size,
            "data.crop": resize.width if resize.tiled else None,
            "schedule.averaging": recipe.averaging,
            "model.max_stride": LIGHT_STRIDE,
        }
    )
    config = settle_localisation(_settle_head(config, recipe, data), data, source)
    config = _settle_flips(_settle_transformer(config, recipe, data, source), data)
    config = _settle_window(config, data, source)
    config = _settle_steps(_settle_frozen(config, recipe, source), recipe, data, devices, is_spread)
    return _without_idle_validation(config, data) if data.dataset.kind is Anomaly else config
