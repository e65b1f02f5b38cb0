"""What training and validating any task share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from cv_pipeline.data.batches import Batch
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import save_model
from cv_pipeline.inference.predictor import split_outputs
from cv_pipeline.nets.network import Network
from cv_pipeline.scoring import SCORERS
from cv_pipeline.scoring.scores import Scorer, ScoringOptions
from cv_pipeline.targets import Outputs, Target
from cv_pipeline.tasks.optimizers import parameter_groups
from cv_pipeline.tasks.schedule import Schedule

MakeOptimizer = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]


class TaskModule(LightningModule):
    """A task supplies `compute_loss`, and may change what validation compares."""

    def __init__(
        self,
        card: ModelCard,
        network: Network,
        *,
        loss: nn.Module,
        optimizer: MakeOptimizer,
        schedule: Schedule,
        scoring: ScoringOptions,
    ) -> None:
        super().__init__()
        self.card, self.network, self.loss = card, network, loss
        self.make_optimizer, self.schedule, self.scoring = optimizer, schedule, scoring
        self.time_progress = 0.0
        """The share of a time budget that is spent."""
        self.tuned = card.decoding
        self.scorer = self._new_scorer()
        self._total_steps = float("inf")
        self._loss_sum: Tensor | float = 0.0

    @abstractmethod
    def compute_loss(self, raw: Any, targets: Any) -> Tensor: ...

    def pairs(self, outputs: Sequence[Outputs], batch: Batch) -> Iterable[tuple[Target, Target]]:
        """Each image's prediction and truth."""
        assert batch.pack is not None
        for row, one in zip(batch.draw.rows, outputs, strict=True):
            sample = batch.pack.samples[row]
            yield self.card.kind.from_outputs(one, self.card.resize.place(sample.header.size)), sample.target

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        loss = self.compute_loss(self(batch.images), batch.targets)
        self.log("train/loss", loss.detach(), on_step=False, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        raw = self(batch.images)
        self._loss_sum += self.compute_loss(raw, batch.targets) * len(batch.images)
        decoded = zip(self.network.output_names, self.network.decode(raw), strict=True)
        outputs = split_outputs({name: tensor.cpu().numpy() for name, tensor in decoded})
        for row, (prediction, truth) in zip(batch.draw.rows.tolist(), self.pairs(outputs, batch), strict=True):
            self.scorer.add(row, prediction, truth)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        # Validation always sees the untuned network, so each tuning starts from the same place.
        self.tuned = self.scorer.tune(self.card.decoding)
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        scores = self.scorer.scores(self.tuned.class_thresholds(len(self.card.classes)))
        values = {**scores.summary, "loss": float(self._loss_sum) / len(self.scorer.rows)}
        self.log_dict({f"{split}/{name}": value for name, value in values.items()})
        self.scorer, self._loss_sum = self._new_scorer(), 0.0

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, with the thresholds and temperature of the latest validation."""
        save_model(Path(path), replace(self.card, decoding=self.tuned), self.network.state_dict())

    def _new_scorer(self) -> Scorer[Any]:
        return SCORERS[self.card.task](self.card.classes, self.scoring)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by time, whichever is further."""
        return max(self.time_progress, self.global_step / self._total_steps)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        steps = self.trainer.estimated_stepping_batches
        self._total_steps = steps if steps > 0 else float("inf")
        optimizer = self.make_optimizer(parameter_groups(self.network))
        for group in optimizer.param_groups:
            group["lr"] *= self.schedule.encoder if group["encoder"] else 1
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self.schedule.factor(self.progress))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
