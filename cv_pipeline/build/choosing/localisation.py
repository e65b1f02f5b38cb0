"""Whether a detector gets the two parts that place boxes more exactly: `model.bottom_up` and `model.refine`."""

from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.sections import Config
from cv_pipeline.data.loading.prepared import PreparedData
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.targets import Instances

_REFINED_TASKS = ("detection", "instance_segmentation")
_REFINING_LOSS = "cv_pipeline.tasks.detection_loss.DetectionLoss"


def settle_localisation(config: Config, data: PreparedData, source: ModelCard | None) -> Config:
    """`source` is the model to fine-tune. A student and a model for tiles are to predict quickly, and get neither."""
    model, task = config.model, data.dataset.task
    is_built_in = model.architecture == TASKS[task].architecture
    can_refine = is_built_in and task in _REFINED_TASKS
    if model.refine is True and not can_refine:
        raise InputError(f"model.refine is for the built-in networks of {' and '.join(_REFINED_TASKS)}. Leave it out.")
    if source:
        bottom_up, refine = source.architecture.bottom_up, source.architecture.refine
    else:
        is_plain = config.data.is_built_in or config.teacher or data.size.resize.tiled
        bottom_up = model.choose and is_built_in and data.dataset.kind is Instances and not is_plain
        refine = bottom_up and config.loss is not None and config.loss._target_ == _REFINING_LOSS
    return config.settle({"model.bottom_up": bottom_up, "model.refine": refine and can_refine})
