"""What the tasks that learn by gradient descent share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from cv_pipeline.data.batch import Batch
from cv_pipeline.errors import RunError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.network import Network
from cv_pipeline.tasks.distillation import hint_loss
from cv_pipeline.tasks.fitted import FittedModule
from cv_pipeline.tasks.schedule import Schedule

MakeOptimizer = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]


class TaskModule(FittedModule):
    """A task supplies `compute_loss`, and may change what validation compares."""

    teacher_weight = 0.0

    def __init__(
        self,
        card: ModelCard,
        network: Network,
        *,
        loss: nn.Module,
        optimizer: MakeOptimizer,
        schedule: Schedule,
        batch_size: int,
        **scoring: Any,
    ) -> None:
        super().__init__(card, network, **scoring)
        self.loss, self.make_optimizer, self.schedule, self.batch_size = loss, optimizer, schedule, batch_size
        self.automatic_optimization = True
        self.summed = getattr(loss, "reduction", "mean") == "sum"
        self._compiled: Callable[[Batch], Tensor] | None = None
        self.whole_step: Callable[[Batch], Tensor] | None = None
        """Where set, it also does the backward pass and the update, and Lightning finds no gradients to apply."""
        self._groups: list[dict[str, Any]] | None = None
        """The optimiser's parameter groups, with names for parameters. A resumed run keeps those it began with."""

    @abstractmethod
    def compute_loss(self, raw: Any, targets: Any) -> Tensor: ...

    def batch_loss(self, raw: Any, batch: Batch) -> Tensor:
        """A loss that sets `takes_batch` gets the whole batch, images and all, in place of the labels."""
        if getattr(self.loss, "takes_batch", False):
            loss: Tensor = self.loss(raw, batch)
            return loss
        return self.compute_loss(raw, batch.targets)

    def held_out_loss(self, raw: Any, batch: Batch) -> Tensor:
        # A sum is scaled to a training batch's worth of images, so that the two curves compare.
        return self.batch_loss(raw, batch) * (self.batch_size / len(batch.images) if self.summed else 1)

    def compile_step(self, **options: Any) -> None:
        """Compile the way from images to loss. The modules stay as they are, and so do the names of their weights."""
        # torch counts all models' versions of this code together, and after eight it would silently stop compiling.
        torch.compiler.reset()
        self._compiled = torch.compile(self._loss_of, dynamic=False, **options)

    def _loss_of(self, batch: Batch) -> Tensor:
        if batch.hints is None:
            return self.batch_loss(self.network(batch.images, batch.features), batch)
        raw, maps = self.network.with_maps(batch.images, batch.features)
        return self.batch_loss(raw, batch) + self.teacher_weight * hint_loss(maps[-1], batch.hints)

    def training_loss(self, batch: Batch) -> Tensor:
        if self._compiled is None:
            return self._loss_of(batch)
        try:
            return self._compiled(replace(batch, targets=batch.targets.in_few_shapes()))
        except torch._dynamo.exc.TorchDynamoException as error:
            raise RunError(
                f"torch.compile failed: {str(error).strip().splitlines()[0][:300]}. "
                "Install a C++ compiler, or train with model.compile=false."
            ) from error

    def fit_batch(self, batch: Batch) -> Tensor:
        loss = (self.whole_step or self.training_loss)(batch)
        self.log("train/loss", loss.detach(), on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        return loss if batch.draw.weight == 1 or self.summed else loss * batch.draw.weight

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        if self.whole_step is None:
            super().backward(loss, *arguments, **options)

    def set_time_progress(self, spent: float) -> None:
        super().set_time_progress(spent)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["initial_lr"] * self.schedule.factor(self.progress)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        super().configure_optimizers()
        parameters = dict(self.network.named_parameters())
        if self._groups is None or not self.trainer.ckpt_path:
            name_of = {parameter: name for name, parameter in parameters.items()}
            self._groups = _regrouped(self.network.parameter_groups(), name_of)
        optimizer = self.make_optimizer(_regrouped(self._groups, parameters))
        for group in optimizer.param_groups:
            group["lr"] *= group.get("lr_scale", 1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self.schedule.factor(self.progress))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["parameter_groups"] = self._groups

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._groups = checkpoint.get("parameter_groups")


def _regrouped(groups: list[dict[str, Any]], lookup: dict[Any, Any]) -> list[dict[str, Any]]:
    return [group | {"params": [lookup[one] for one in group["params"]]} for group in groups]
