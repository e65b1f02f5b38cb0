"""Showing the same few validation images as the model learns."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer
from PIL import Image

from cv_pipeline.data.batch import Batch
from cv_pipeline.report.outcomes import Rules
from cv_pipeline.report.pictures import LARGE, Photo
from cv_pipeline.targets import Mask
from cv_pipeline.tasks.added_metrics import Scored
from cv_pipeline.training.loggers.dashboard import Compared
from cv_pipeline.training.loggers.dashboards import Dashboards

_IMAGES = 6


def _compared(batch: Batch, place: int, scored: Scored) -> Compared:
    """The picture is the one in whose pixels validation compares."""
    pack = batch.pack
    assert pack is not None
    if pack.resize.tiled or type(scored.truth) is Mask:
        image = Image.fromarray(batch.images[place].round().byte().permute(1, 2, 0).cpu().numpy())
        name = f"window {scored.number}" if pack.resize.tiled else pack.samples[scored.number].name
        return Compared(name, Photo(image, image.size), scored.prediction, scored.truth)
    sample = pack.samples[scored.number]
    return Compared(sample.name, Photo.of(pack.root, sample, LARGE).shrunk(), scored.prediction, scored.truth)


class Previews(Callback):
    """It takes validation's own predictions: the first that this rank has in each of a few stretches of the split."""

    def __init__(self, dashboards: Dashboards, inputs: int) -> None:
        self.dashboards, self.stretch = dashboards, -(-inputs // _IMAGES)
        self.images: dict[int, Compared] = {}

    def on_validation_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        scored: Sequence[Scored] = outputs if self.dashboards.shows_pictures and outputs else ()
        for place, one in enumerate(scored):
            if one.number // self.stretch not in self.images:
                self.images[one.number // self.stretch] = _compared(batch, place, one)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self.images and not trainer.sanity_checking:
            classes, options = module.card.classes, module.val_metrics.all_scores.scorer.options
            thresholds = module.card.decoding.class_thresholds(len(classes))
            images = [one._replace(prediction=one.prediction.confident(thresholds)) for one in self.images.values()]
            # The step under which Lightning logs this validation's scores.
            step = max(0, trainer.global_step - 1)
            self.dashboards.log_previews(
                images, Rules(classes, options.ious[0], options.background, options.sigmas), step
            )
        self.images = {}
