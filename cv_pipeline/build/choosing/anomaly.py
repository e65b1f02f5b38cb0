"""The choice for anomalies: how finely the images are read, and whether by a transformer."""

import math

from cv_pipeline.build.choosing.costs import Choice, Means, Transformer
from cv_pipeline.config.section import AUTO
from cv_pipeline.data.dataset.sizing import SIZES, Crop, InputSize, choose_size, native_size
from cv_pipeline.records import Dataset

_WANTED_SIDE, _LEAST_SIDE, _HURRIED_SIDE = 448, 224, 112
_LEAST_SCALE = 0.5
"""Nothing says how small the defects will be, so no image is shrunk further unless a budget is short."""
_USUAL_WORK = 16e12
"""About four minutes on two plain cores."""
_LEAST_TOKENS = 16**2
_STEP, _DEPTHS = 1.1, 4


def _sides(dataset: Dataset, *, is_hurried: bool) -> list[int]:
    """Long sides, from the one that is wanted down."""
    native = native_size(dataset)
    wanted, least = (min(native, max(side, _LEAST_SCALE * native)) for side in (_WANTED_SIDE, _LEAST_SIDE))
    # Where even the least needs tiles, no view of the whole is lost by looking closer.
    wanted = native if least > SIZES[-1] else wanted
    steps = int(math.log(max(1, wanted / (_HURRIED_SIDE if is_hurried else least)), _STEP))
    return [round(wanted / _STEP**step) for step in range(steps + 1)] + [round(least)] * (not is_hurried)


def size_for_anomalies(dataset: Dataset, side: int | None, crop: Crop) -> InputSize:
    size = choose_size(dataset, side or _sides(dataset, is_hurried=False)[0], crop)
    return size if side else size._replace(reason="auto")


def choose_for_anomalies(
    dataset: Dataset, transformer: Transformer, means: Means, *, is_named: bool
) -> tuple[InputSize, Choice]:
    """`is_named` says that the user asked for the transformer."""
    config, budget = means.config, means.config.budget
    given = None if config.data.size == AUTO else config.data.size
    for side in [given] if given else _sides(dataset, is_hurried=budget is not None):
        size = choose_size(dataset, side, config.data.crop)._replace(reason="data.size" if given else "auto")
        pixels = size.resize.height * size.resize.width
        least_tokens = _LEAST_TOKENS if budget is None else _LEAST_TOKENS / 4
        stride = min(transformer.patch, max(2, round(math.sqrt(pixels / least_tokens))))
        tokens = math.ceil(size.resize.height / stride) * math.ceil(size.resize.width / stride)
        inputs = sum(size.resize.count_inputs(one.header.size) for one in dataset.samples)
        work = transformer.blocks * transformer.block_work(tokens) * inputs
        if means.affords(work) and (budget or means.has_gpu or work <= _USUAL_WORK):
            break
    else:
        if budget and not is_named:
            reason = f"budget={budget:g} is too short for a transformer"
            return size_for_anomalies(dataset, given, config.data.crop), Choice({}, reason)
    is_cached = not size.resize.tiled and means.caches(
        _DEPTHS * transformer.width * tokens * len(dataset.splits["train"])
    )
    settings = {"model.encoder": transformer.name, "model.token_stride": stride, "model.views": int(is_cached)}
    return size, Choice(settings, "model.encoder" if is_named else "the time allows it", work / means.speed)
