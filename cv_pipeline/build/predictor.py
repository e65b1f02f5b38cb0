"""Opening the model files that a config names."""

from dataclasses import replace
from typing import TYPE_CHECKING

from cv_pipeline.build.factories import factory, subclass
from cv_pipeline.config.section import AUTO
from cv_pipeline.config.sections import Config, Model
from cv_pipeline.inference.cascade import Cascade
from cv_pipeline.inference.class_edits import WithClassEdits
from cv_pipeline.inference.loading import is_export, load_predictor, read_card
from cv_pipeline.inference.predictor import Predictor, Streamer
from cv_pipeline.inference.tracking import Tracking
from cv_pipeline.nets.spec import OWN
from cv_pipeline.targets import Decoding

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


def with_box_options(decoding: Decoding, model: Model) -> Decoding:
    given = {name: model.get(name) for name in ("nms_iou", "vote_iou", "max_boxes")}
    return replace(decoding, **{name: value for name, value in given.items() if value != AUTO})


def predictor_for(config: Config, key: str) -> Predictor:
    """`model.*` describes the first model, and not the classifier of its boxes. A rival may be built in."""
    path = config.file(key)

    def own() -> "OwnCode":
        is_compared = config.against is not None and key != "classifier"
        if is_compared and OWN not in ((parts := read_card(path).architecture).name, parts.encoder):
            return own_code(None)
        return own_code(config.model if key != "classifier" else None)

    predictor = load_predictor(path, own, config.trainer.accelerator)
    # Each model sees the pixels that it was trained on, but for the options that the user sets.
    given = {name: config.data.to_values()[name] for name in ("levels", "background", "bands", "page")}
    data = predictor.card.data | {name: value for name, value in given.items() if value not in (None, AUTO)}
    decoding = predictor.card.decoding
    decoding = decoding if is_export(path) else with_box_options(decoding, config.model)
    return Predictor(replace(predictor.card, data=data, decoding=decoding), predictor.backend)


def with_later_stages(model: Streamer, config: Config) -> Streamer:
    """With the tracker, the classifier of its boxes and the edits of its classes that the config asks for."""
    model = Tracking(model, config.video.patience) if config.track else model
    model = Cascade(model, predictor_for(config, "classifier")) if config.classifier else model
    # Those that the model was trained with have been applied.
    rename = dict((config.data.rename or {}).items() - (model.card.data.get("rename") or {}).items())
    drop = set(config.data.drop or ()) - set(model.card.data.get("drop") or ())
    return WithClassEdits(model, rename, drop) if rename or drop else model
