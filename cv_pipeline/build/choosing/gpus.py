"""Whether a run is long enough to gain from all of a machine's GPUs."""

import math

from cv_pipeline.config.section import AUTO, settled
from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.data.loading.prepared import PreparedData

_LEAST_SECONDS = 120
"""Starting the ranks takes a good part of a minute."""
_STEP_SECONDS, _PIXELS_PER_SECOND, _TRANSFORMER_COST = 0.015, 1e8, 4
"""Estimates for one GPU."""


def _seconds_on_one(config: Config, data: PreparedData) -> float:
    batch_size, resize = settled(config.data.batch_size), data.size.resize
    limits = (
        settled(config.trainer.max_epochs) * data.packs["train"].inputs_per_epoch / batch_size,
        config.trainer.max_steps or -1,
    )
    steps = min((limit for limit in limits if limit > 0), default=math.inf)
    pixels = batch_size * resize.height * resize.width * (_TRANSFORMER_COST if config.model.token_stride else 1)
    return min(steps * max(_STEP_SECONDS, pixels / _PIXELS_PER_SECOND), config.budget or math.inf)


def gains_from(gpus: int, asked: Config, on_one: Config, data: PreparedData) -> bool:
    """`on_one` is the config as it would be settled for one device. It says what it chose."""
    if asked.data.batch_size != AUTO and asked.data.batch_size < 2 * gpus:
        reason = f"batches of {asked.data.batch_size} are too small to share"
    elif _seconds_on_one(on_one, data) < _LEAST_SECONDS:
        reason = "the run is too short to gain from more"
    else:
        say(f"Using all {gpus} GPUs. trainer.devices=1 uses one.")
        return True
    say(f"Using 1 of {gpus} GPUs: {reason}. trainer.devices=auto uses all.")
    return False
