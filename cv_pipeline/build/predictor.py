"""Opening the model files that a config names."""

from functools import partial
from typing import TYPE_CHECKING

from cv_pipeline.build.factories import factory, subclass
from cv_pipeline.config.sections import Config, Model
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Predictor

if TYPE_CHECKING:
    from cv_pipeline.nets.network import OwnCode


def own_code(model: Model | None) -> "OwnCode":
    from cv_pipeline.nets.network import Network, OwnCode

    if model is None:
        return OwnCode()
    is_own = "." in model.architecture
    return OwnCode(
        factory(model.network, "model.network") if model.network else None,
        subclass(model.architecture, "model.architecture", Network) if is_own else None,
    )


def predictor_for(config: Config, key: str) -> Predictor:
    """`model.*` describes the first model, and not the classifier of its boxes."""
    own = partial(own_code, config.model if key != "classifier" else None)
    return load_predictor(config.file(key), own, config.trainer.accelerator)
