"""Whether a detector trains on windows of its input, as `augment.window`."""

from cv_pipeline.build.choosing.costs import Means
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.section import AUTO
from cv_pipeline.config.sections import Config
from cv_pipeline.data.dataset.sparsity import Window, window_for
from cv_pipeline.errors import InputError
from cv_pipeline.records import Dataset
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import Instances

_FOR_ANY_SIZE = ("residual", "convnet", "convnext", "mobilenetv3", "efficientnet", "resnet")
"""How the names of encoders begin that take a smaller input as it is."""


def _obstacle(config: Config, dataset: Dataset, resize: Resize, backbone: str, is_live: bool) -> str | None:
    model, transforms = config.model, config.augment and config.augment.transforms
    is_own = model.network or model.architecture not in (AUTO, TASKS[dataset.task].architecture)
    obstacles = {
        "It is for boxes": dataset.kind is not Instances,
        "This run trains on crops already": resize.tiled,
        "Albumentations transforms, as in the presets strong, camera and overhead, may move the objects": transforms,
        "A teacher sees whole inputs": config.teacher,
        "It is for the built-in detectors": is_own,
        "A transformer sees whole inputs, so it needs the cache of model.views": is_live,
        f"It is for the encoders {', '.join(_FOR_ANY_SIZE)}": not backbone.startswith(_FOR_ANY_SIZE),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def worthwhile_window(
    config: Config, dataset: Dataset, resize: Resize, backbone: str, *, is_live: bool
) -> Window | None:
    """For a run that is short of time, where the choice is left open.

    `backbone` names the convolutional encoder or stem. `is_live` if a transformer runs in every step.
    """
    if not config.augment or config.augment.window != AUTO or _obstacle(config, dataset, resize, backbone, is_live):
        return None
    # A GPU takes about as long over windows as over whole inputs.
    return None if Means(config).has_gpu else window_for(dataset, resize)


def refuse_unsuited_window(config: Config, dataset: Dataset, resize: Resize, backbone: str, *, is_live: bool) -> None:
    if not config.augment or not isinstance(config.augment.window, int):
        return
    if obstacle := _obstacle(config, dataset, resize, backbone, is_live):
        raise InputError(f"augment.window does not apply here. {obstacle}. Give augment.window=null.")
