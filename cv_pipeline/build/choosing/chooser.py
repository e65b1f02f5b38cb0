"""Whether there is anything to choose, and saying what was chosen."""

from pathlib import Path

from cv_pipeline import ranks
from cv_pipeline.build.choosing.anomaly import choose_for_anomalies
from cv_pipeline.build.choosing.costs import START_UP_SECONDS, Choice, Means, Transformer, plain_transformer
from cv_pipeline.build.choosing.pace import slower_means
from cv_pipeline.build.choosing.spatial import choose_for_objects
from cv_pipeline.build.choosing.whole_image import WholeImageChooser
from cv_pipeline.config.section import AUTO, settled
from cv_pipeline.config.sections import Config
from cv_pipeline.data.dataset.sizing import InputSize, choose_size
from cv_pipeline.errors import InputError
from cv_pipeline.nets.pretrained import Unavailable, find_pretrained
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Anomaly

_FEWEST_IMAGES = 10


def _transformer(config: Config, dataset: Dataset) -> Transformer | None:
    """The one to consider. None where the options, or the built-in data, already say what the network is."""
    model, recipe = config.model, config.recipe
    assert recipe is not None
    is_pretrained = not config.data.is_built_in if model.pretrained == AUTO else model.pretrained
    if not (model.choose and is_pretrained) or config.weights or model.network or model.architecture != AUTO:
        return None
    if model.encoder != AUTO:
        return None if model.token_stride is None else plain_transformer(model.encoder)
    is_left_open = model.weights is None and model.frozen == AUTO and model.max_stride == AUTO and not config.teacher
    if not is_left_open or (len(dataset.splits["train"]) < _FEWEST_IMAGES and dataset.kind is not Anomaly):
        return None
    if recipe.transformer and not plain_transformer(recipe.transformer):
        raise InputError(f"recipe.transformer={recipe.transformer} is not one of timm's vit_* or deit_* models.")
    return plain_transformer(recipe.transformer) if recipe.transformer else None


def _choose(
    config: Config, dataset: Dataset, transformer: Transformer, cache_dir: Path, is_alone: bool
) -> tuple[InputSize | None, Choice]:
    assert config.recipe is not None
    is_named = config.model.encoder != AUTO
    means, size = Means(config, may_be_timed=is_alone and not is_named), None
    try:
        if not dataset.kind.spatial:
            chooser = WholeImageChooser(dataset, transformer, means, cache_dir)
            return None, chooser.choose(None if is_named else config.recipe.encoder)
        if dataset.kind is Anomaly:
            size, choice = choose_for_anomalies(dataset, transformer, means, is_named=is_named)
        else:
            size, choice = choose_for_objects(dataset, config.data.crop, transformer, means, is_named=is_named)
        if choice.is_transformer:
            find_pretrained(transformer.name, config.model.weights)
        # For anomalies the light network is far worse, and on a busy machine it ends late too.
        if choice.is_transformer and dataset.kind is not Anomaly and (slower := slower_means(means, transformer)):
            size, choice = choose_for_objects(dataset, config.data.crop, transformer, slower, is_named=is_named)
            choice = choice.with_pace(slower)
    except Unavailable as error:
        if is_named or error.name != transformer.name:
            raise
        return size, Choice({}, f"{transformer.name} cannot be downloaded")
    return size, choice


def _told(config: Config, choice: Choice) -> str:
    model = config.model
    if not choice.is_transformer:
        return f"Chose the light network: {choice.reason}."
    trained = f"its last {model.trained_blocks} blocks trained" if model.trained_blocks not in (AUTO, 0) else "frozen"
    line = f"Chose {model.encoder}, {trained}: {choice.reason}."
    if config.budget or choice.seconds is None:
        return line
    return f"{line} The run should take about {max(1, round((START_UP_SECONDS + choice.seconds) / 60))} min."


def choose_model(
    config: Config, dataset: Dataset, cache_dir: Path, *, is_alone: bool
) -> tuple[Config, InputSize | None, str | None]:
    """The config with what was chosen, the input if that was chosen too, and a line that says so.

    Unless it `is_alone`, the run is to be compared with others, and the machine's load must not change its model.
    """
    if (transformer := _transformer(config, dataset)) is None:
        return config, None, None
    size, choice = ranks.from_first(lambda: _choose(config, dataset, transformer, cache_dir, is_alone))
    settings = dict(choice.settings)
    if config.trainer.has_length:
        choice = choice._replace(seconds=None)
        settings = {key: value for key, value in settings.items() if not key.startswith("trainer.")}
    is_size_chosen, config = "data.size" in settings and config.data.size == AUTO, config.settle(settings)
    if is_size_chosen:
        is_cropped = config.model.resize == "crop"
        size = choose_size(dataset, settled(config.data.size), config.data.crop, centre_crop=is_cropped)
        size = size._replace(reason="auto")
    return config, size, _told(config, choice)
