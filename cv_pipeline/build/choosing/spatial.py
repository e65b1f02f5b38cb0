"""The choice for boxes and masks: the size of the input, and whether a transformer is used."""

import math

from cv_pipeline.build.choosing.costs import (
    LAPTOP_PIXELS_PER_SECOND,
    SCORING_COST,
    Choice,
    Means,
    Transformer,
)
from cv_pipeline.build.recipe import usual_epochs
from cv_pipeline.config.section import AUTO
from cv_pipeline.data.dataset.sizing import SIZES, Crop, InputSize, choose_size, native_size
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Instances

_DETAILED_SIZE = 256
"""Even a large object's outline is placed only as finely as the input's pixels."""
_SIZE_FOR_POINTS, _USUAL_SECONDS = 512, 300
_LEAST_EPOCHS_SHARE = 0.3
"""Of the usual epochs, which a budget must leave at a larger size."""
_USUAL_TOKENS, _FINEST_STRIDE = 450, 10
_ENCODING_SHARE = 0.5
"""The most that the transformer may take of a budget."""
_MOST_OVERRUN = 2
"""Of the usual work, with no budget."""


def _light_seconds(dataset: Dataset, size: InputSize, means: Means) -> float:
    images, recipe = len(dataset.splits["train"]), means.config.recipe
    assert recipe is not None
    return usual_epochs(recipe, images) * images * size.resize.height * size.resize.width / LAPTOP_PIXELS_PER_SECOND


def _size(dataset: Dataset, least: InputSize, crop: Crop, means: Means) -> InputSize:
    """The `least` at which the labels survive, or more, up to the images' own, where time allows."""
    config = means.config
    if config.data.size != AUTO or least.resize.tiled:
        return least
    detailed = min(native_size(dataset), _SIZE_FOR_POINTS if dataset.skeleton.names else _DETAILED_SIZE)
    for side in (side for side in (detailed, *reversed(SIZES)) if least.size < side <= detailed):
        larger = choose_size(dataset, side, crop)._replace(reason="auto: for exact outlines")
        seconds = _LEAST_EPOCHS_SHARE * _light_seconds(dataset, larger, means)
        allowed = config.budget or (math.inf if side <= _DETAILED_SIZE else _LEAST_EPOCHS_SHARE * _USUAL_SECONDS)
        if means.has_gpu or seconds <= allowed:
            return larger
    return least


def choose_for_objects(
    dataset: Dataset, crop: Crop, transformer: Transformer, means: Means, *, is_named: bool
) -> tuple[InputSize, Choice]:
    """`is_named` says that the user asked for the transformer."""
    config = means.config
    least = choose_size(dataset, None if config.data.size == AUTO else config.data.size, crop)
    size = _size(dataset, least, crop, means)
    assert config.recipe is not None
    images, held_out = len(dataset.splits["train"]), len(dataset.samples) - len(dataset.splits["train"])
    if size.resize.tiled:
        return size, Choice({}, "a transformer would be too slow on crops and tiles")
    pixels = size.resize.height * size.resize.width
    fine = min(max(round(math.sqrt(pixels / _USUAL_TOKENS)), _FINEST_STRIDE), transformer.patch)
    epochs = usual_epochs(config.recipe, images)
    for stride, views in ((fine, 4), (fine, 2), (transformer.patch, 2), (transformer.patch, 1)):
        tokens = pixels / stride**2
        is_cached = config.model.views != 0 and means.caches(2 * transformer.width * tokens * images * views)
        passes = images * (views if is_cached else epochs) + (1 + SCORING_COST) * held_out
        work = transformer.blocks * transformer.block_work(tokens) * passes
        if means.affords(work / _ENCODING_SHARE):
            break
    else:
        if not is_named and config.budget:
            return size, Choice({}, f"budget={config.budget:g} is too short for a transformer")
        if not is_named and not means.affords(work / _MOST_OVERRUN):
            return size, Choice({}, "a transformer would be too slow on so many pixels")
    settings: dict[str, object] = {
        "model.encoder": transformer.name,
        "model.token_stride": stride,
        "model.views": views if is_cached else 0,
        "trainer.max_epochs": AUTO if config.budget else epochs,
    }
    if dataset.kind is Instances and 2 * least.size <= size.size:
        # The boxes are large, and the stem's last stage sees them whole.
        settings["model.max_stride"] = 32
    light = means.light_seconds(_light_seconds(dataset, size, means))
    reason = "model.encoder" if is_named else "the time allows it"
    return size, Choice(settings, reason, light + work / means.speed)
