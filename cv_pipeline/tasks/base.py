"""What training and validating any task share."""

import math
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

from cv_pipeline import ranks
from cv_pipeline.data.batches import Batch
from cv_pipeline.data.target_batches import TargetBatch
from cv_pipeline.images import Placement
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import save_model
from cv_pipeline.inference.predictor import split_outputs
from cv_pipeline.nets.network import Network
from cv_pipeline.scoring.scores import Scorer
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
        batch_size: int,
        scorer: Callable[[], Scorer[Any]],
    ) -> None:
        super().__init__()
        self.card, self.network, self.loss, self.batch_size = card, network, loss, batch_size
        self.make_optimizer, self.schedule, self.new_scorer = optimizer, schedule, scorer
        self.time_progress = 0.0
        """The share of a time budget that is spent."""
        self.tuned = card.decoding
        self.scorer = self.new_scorer()
        self._total_steps = float("inf")
        self._losses: list[float] = []
        self._compiled: Callable[[Tensor, TargetBatch], Tensor] | None = None
        self.summed = getattr(loss, "reduction", "mean") == "sum"

    @abstractmethod
    def compute_loss(self, raw: Any, targets: Any) -> Tensor: ...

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

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def compile_step(self, *, cuda_graphs: bool = False, **options: Any) -> None:
        """Compile the way from images to loss. The modules stay as they are, and so do the names of their weights."""
        mode = "reduce-overhead" if cuda_graphs else None
        self._compiled = torch.compile(self._loss_of, dynamic=False, mode=mode, **options)

    def _loss_of(self, images: Tensor, targets: TargetBatch) -> Tensor:
        return self.compute_loss(self.network(images), targets)

    def training_loss(self, batch: Batch) -> Tensor:
        if self._compiled is None:
            return self._loss_of(batch.images, batch.targets)
        torch.compiler.cudagraph_mark_step_begin()
        # Where there is no compiler, the step runs as it is. A CUDA graph would write over its last result.
        with torch._dynamo.config.patch(suppress_errors=True):
            return self._compiled(batch.images, batch.targets.in_few_shapes()).clone()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        loss = self.training_loss(batch)
        self.log("train/loss", loss.detach(), on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        return loss if batch.draw.weight == 1 or self.summed else loss * batch.draw.weight

    def on_validation_start(self) -> None:
        if ranks.count() > 1:
            # Each rank has BatchNorm statistics of its own, and the first rank's are the ones that get saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        if not len(batch.images):
            return
        raw = self(batch.images)
        # A sum is scaled to a training batch's worth of images, so that the two curves compare.
        self._losses.append(
            float(self.compute_loss(raw, batch.targets)) * (self.batch_size if self.summed else len(batch.images))
        )
        decoded = zip(self.network.output_names, self.network.decode(raw), strict=True)
        outputs = split_outputs({name: tensor.cpu().numpy() for name, tensor in decoded})
        for row, (prediction, truth) in zip(batch.draw.rows.tolist(), self.pairs(outputs, batch), strict=True):
            self.scorer.add(row, prediction, truth)

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        """Every rank scores the whole split, so that all come to the same decisions."""
        scorer, losses = self.new_scorer(), []
        for part, part_losses in ranks.gather((self.scorer, self._losses)):
            scorer.merge(part)
            losses += part_losses
        self.scorer, self._losses = self.new_scorer(), []
        if split == "val":
            self.tuned = scorer.tune(self.card.decoding)
        scores = scorer.scores(self.tuned.class_thresholds(len(self.card.classes)))
        values = {**scores.summary, "loss": math.fsum(losses) / len(scorer.rows)}
        self.log_dict({f"{split}/{name}": value for name, value in values.items()})

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, with the thresholds and temperature of the latest validation."""
        if ranks.is_first():
            save_model(Path(path), replace(self.card, decoding=self.tuned), self.network.state_dict())

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by time, whichever is further."""
        return max(self.time_progress, self.global_step / self._total_steps)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        steps = self.trainer.estimated_stepping_batches
        self._total_steps = steps if steps > 0 else float("inf")
        optimizer = self.make_optimizer(parameter_groups(self.network))
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self.schedule.factor(self.progress))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
