"""What every task shares, whether or not it learns from labels and gradients: validating, scoring and saving."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torchmetrics import Metric

from cv_pipeline import ranks
from cv_pipeline.arrays import Floats
from cv_pipeline.data.batch import Batch
from cv_pipeline.inference.backends import split_outputs
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import save_model
from cv_pipeline.nets.network import Network, evaluating
from cv_pipeline.resizing import Placement
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.targets import Outputs, Target
from cv_pipeline.tasks.added_metrics import AddedMetrics, Scored
from cv_pipeline.tasks.metrics import SplitMetrics


class FittedModule(LightningModule):
    """A subclass supplies `fit_batch`. One that learns by gradient descent starts from `TaskModule`."""

    def __init__(
        self,
        card: ModelCard,
        network: Network,
        *,
        scorer: Callable[[], Scorer[Any]],
        metrics: Mapping[str, Callable[..., Metric]],
    ) -> None:
        """`metrics` build the user's further ones."""
        super().__init__()
        self.card, self.network, self.automatic_optimization = card, network, False
        self.val_metrics = SplitMetrics(scorer, self._tune, AddedMetrics(metrics, card))
        self.test_metrics = SplitMetrics(scorer, self._thresholds, AddedMetrics(metrics, card))
        self._time_progress, self._total_steps = 0.0, float("inf")

    @abstractmethod
    def fit_batch(self, batch: Batch) -> Tensor | None: ...

    def training_step(self, batch: Batch, batch_index: int) -> Tensor | None:
        outcome = self.fit_batch(batch)
        if not self.automatic_optimization:
            # Lightning counts steps by those of its stand-in for an optimiser.
            cast(Any, self.optimizers()).step(lambda: None)
        return outcome

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def pairs(self, outputs: Sequence[Outputs], batch: Batch) -> Iterable[tuple[Target, Target]]:
        """Each image's prediction and truth."""
        assert batch.pack is not None
        if self.card.resize.tiled:
            # The batch holds square windows, and each is scored as an image.
            whole = Placement(self.network.size, self.network.size)
            found = (self.card.kind.from_outputs(one, whole, self.card.decoding) for one in outputs)
            yield from zip(found, batch.targets.unstack(), strict=True)
            return
        for row, one in zip(batch.draw.rows, outputs, strict=True):
            sample = batch.pack.samples[row]
            placement = self.card.resize.place(sample.header.size)
            yield self.card.kind.from_outputs(one, placement, self.card.decoding), sample.target

    def held_out_loss(self, raw: Any, batch: Batch) -> Tensor | None:
        """For one image of the batch, on average. None where there is no loss."""
        return None

    def scored(self, batch: Batch, *, calibrated: bool) -> tuple[list[Scored], Tensor | None]:
        """A held-out batch's predictions, and its loss. A rank that has run out of images gets an empty batch."""
        if not len(batch.images):
            return [], None
        raw, decoding = self.network(batch.images, batch.features), self.card.decoding
        # Half precision would round the coordinates of boxes by whole pixels.
        with torch.autocast(self.device.type, enabled=False):
            decoded = self.network.decode(raw, decoding if calibrated else decoding.uncalibrated())
        outputs = split_outputs(self.network.named(decoded))
        images = zip(batch.draw.rows.tolist(), self.pairs(outputs, batch), outputs, strict=True)
        return [Scored(row, *pair, one) for row, pair, one in images], self.held_out_loss(raw, batch)

    @torch.no_grad()
    def try_metrics(self, batch: Batch) -> None:
        """Finds an added metric that cannot work before any training is lost to it. All stays as it was."""
        self.test_metrics.added.is_on_trial = True
        with evaluating(self):
            self.test_metrics.update(*self.scored(batch, calibrated=True))
        self.test_metrics.to_log()
        self.test_metrics.added.is_on_trial = False
        self.test_metrics.reset()

    def on_validation_start(self) -> None:
        if ranks.count() > 1:
            # Each rank has BatchNorm statistics of its own, and the first rank's are the ones that get saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Batch, batch_index: int) -> Any:
        """Gives callbacks each image's `Scored`."""
        images, loss = self.scored(batch, calibrated=False)
        self.val_metrics.update(images, loss)
        return images

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.test_metrics.update(*self.scored(batch, calibrated=True))

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val", self.val_metrics)

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test", self.test_metrics)

    def _log_metrics(self, split: str, metrics: SplitMetrics) -> None:
        self.log_dict({f"{split}/{name}": value for name, value in metrics.to_log().items()}, sync_dist=True)

    def _tune(self, scorer: Scorer[Any]) -> Floats:
        self.card = replace(self.card, decoding=scorer.tune(self.card.decoding.uncalibrated()))
        return self._thresholds(scorer)

    def _thresholds(self, scorer: Scorer[Any]) -> Floats:
        return self.card.decoding.class_thresholds(len(self.card.classes))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, with the thresholds and temperature of the latest validation."""
        if ranks.is_first():
            save_model(Path(path), self.card, self.network.state_dict())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in self.network.constant_weights():
            del checkpoint["state_dict"][f"network.{name}"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] |= {f"network.{name}": one for name, one in self.network.constant_weights().items()}

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by time, whichever is further."""
        return max(self._time_progress, self.global_step / self._total_steps)

    def set_time_progress(self, spent: float) -> None:
        """`spent` is the share of a time budget."""
        self._time_progress = spent

    def configure_optimizers(self) -> OptimizerLRScheduler:
        steps = self.trainer.estimated_stepping_batches
        self._total_steps = steps if steps > 0 else float("inf")
        return None
