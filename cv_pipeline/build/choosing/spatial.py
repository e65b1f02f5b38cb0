"""The choice for boxes and masks: the size of the input, and whether a transformer is used."""

import math

from cv_pipeline.build.choosing.costs import (
    FULL_STRIDE,
    LAPTOP_PIXELS_PER_SECOND,
    SCORING_COST,
    Choice,
    Means,
    Transformer,
)
from cv_pipeline.build.choosing.windows import worthwhile_window
from cv_pipeline.build.recipe import usual_epochs, usual_pixels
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
_LONG_SECONDS, _TOLERATED = 800, 1.125
"""A run with no budget is shortened to this where windows allow, unless it would overrun by only this factor."""
_COARSER_TOKENS = (1, 1.15, 1.3, 1.45)
_VALIDATIONS, _FORWARD_COST = 7, 0.4


def _size(dataset: Dataset, least: InputSize, crop: Crop, means: Means) -> InputSize:
    """The `least` at which the labels survive, or more, up to the images' own, where time allows."""
    config = means.config
    if config.data.size != AUTO or least.resize.tiled:
        return least
    detailed = min(native_size(dataset), _SIZE_FOR_POINTS if dataset.skeleton.names else _DETAILED_SIZE)
    for side in (side for side in (detailed, *reversed(SIZES)) if least.size < side <= detailed):
        larger = choose_size(dataset, side, crop)._replace(reason="auto: for exact outlines")
        seconds = _LEAST_EPOCHS_SHARE * usual_pixels(config, dataset, larger.resize) / LAPTOP_PIXELS_PER_SECOND
        allowed = config.budget or (math.inf if side <= _DETAILED_SIZE else _LEAST_EPOCHS_SHARE * _USUAL_SECONDS)
        if means.has_gpu or seconds <= allowed:
            return larger
    return least


def _encoding_work(dataset: Dataset, size: InputSize, transformer: Transformer, stride: int, passes: int) -> float:
    """With so many passes over the training images."""
    images, tokens = len(dataset.splits["train"]), size.resize.height * size.resize.width / stride**2
    held_out = len(dataset.samples) - images
    return transformer.blocks * transformer.block_work(tokens) * (images * passes + (1 + SCORING_COST) * held_out)


def _on_windows(dataset: Dataset, size: InputSize, transformer: Transformer, means: Means) -> Choice | None:
    """Within `_LONG_SECONDS`: the finest tokens that leave time for the usual epochs, or the coarsest for half."""
    config, resize, images = means.config, size.resize, len(dataset.splits["train"])
    assert config.recipe is not None
    stem = config.recipe.encoder if config.model.stem in (AUTO, None) else config.model.stem
    window = worthwhile_window(config, dataset, resize, stem, is_live=False)
    if not (window and window.is_sparse):
        return None
    each_epoch = means.light_seconds(images * resize.pixels_within(window.side))
    predicted = _VALIDATIONS * len(dataset.splits["val"]) + len(dataset.samples)
    predicting = means.light_seconds(_FORWARD_COST * predicted * resize.height * resize.width)
    asked, views = config.model.token_stride, 1 if config.model.views == AUTO else config.model.views
    strides = [asked] if isinstance(asked, int) else [round(transformer.patch * one) for one in _COARSER_TOKENS]
    usual = usual_epochs(config.recipe, images)
    for stride, least_epochs in (*((stride, usual) for stride in strides), (strides[-1], usual / 2)):
        fixed = predicting + _encoding_work(dataset, size, transformer, stride, views) / means.speed
        if (epochs := int((_LONG_SECONDS - fixed) / each_epoch)) >= least_epochs:
            settings: dict[str, object] = {
                "augment.window": window.side,
                "model.token_stride": stride,
                "model.views": views,
                "trainer.max_epochs": epochs,
                "trainer.check_val_every_n_epoch": math.ceil(epochs / _VALIDATIONS),
            }
            return Choice(settings, "the time allows it on windows", fixed + epochs * each_epoch)
    return None


def choose_for_objects(
    dataset: Dataset, crop: Crop, transformer: Transformer, means: Means, *, is_named: bool
) -> tuple[InputSize, Choice]:
    """`is_named` says that the user asked for the transformer."""
    config = means.config
    least = choose_size(dataset, None if config.data.size == AUTO else config.data.size, crop)
    size = _size(dataset, least, crop, means)
    assert config.recipe is not None
    images = len(dataset.splits["train"])
    if size.resize.tiled:
        return size, Choice({}, "a transformer would be too slow on crops and tiles")
    pixels = size.resize.height * size.resize.width
    fine = min(max(round(math.sqrt(pixels / _USUAL_TOKENS)), _FINEST_STRIDE), transformer.patch)
    epochs = usual_epochs(config.recipe, images)
    for stride, views in ((fine, 4), (fine, 2), (transformer.patch, 2), (transformer.patch, 1)):
        tokens = pixels / stride**2
        is_cached = config.model.views != 0 and means.caches(2 * transformer.width * tokens * images * views)
        work = _encoding_work(dataset, size, transformer, stride, views if is_cached else epochs)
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
        settings["model.max_stride"] = FULL_STRIDE
    seconds = means.light_seconds(usual_pixels(config, dataset, size.resize)) + work / means.speed
    is_long = not (config.budget or config.trainer.has_length) and is_cached and seconds > _TOLERATED * _LONG_SECONDS
    if is_long and (shorter := _on_windows(dataset, size, transformer, means)):
        return size, shorter._replace(settings=settings | shorter.settings)
    return size, Choice(settings, "model.encoder" if is_named else "the time allows it", seconds)
