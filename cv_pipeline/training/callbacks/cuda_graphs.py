"""Replaying the whole training step as a CUDA graph. A small network would otherwise wait for Python's launches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cv_pipeline.console import say
from cv_pipeline.data.batch import Batch

_EAGER_STEPS = 2
"""The first sets up kernels and the optimiser's state. The second shows whether the step waits for the GPU."""


@dataclass
class _Graph:
    """For batches of one shape. A graph reads and writes fixed addresses, so each batch is copied to `inputs`."""

    inputs: Batch
    steps: int = 0
    captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None
    """With its loss."""


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Afterwards, the list holds each place where the host waited for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield seen
        finally:
            torch.cuda.set_sync_debug_mode(before)
    seen[:] = [one for one in seen if "called a synchronizing" in str(one.message)]


class GraphedStep:
    """Forward, backward and a fused optimiser's update. It gives the loss, and leaves no gradients."""

    def __init__(self, loss_of: Callable[[Batch], Tensor], optimizer: torch.optim.Optimizer, device: torch.device):
        self.loss_of, self.optimizer, self.device = loss_of, optimizer, device
        self.rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self.stream, self.memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple[torch.Size, ...], _Graph] = {}
        self.can_capture = True

    def __call__(self, batch: Batch) -> Tensor:
        batch = replace(batch, targets=batch.targets.in_few_shapes(), warp=None)
        tensors = batch.tensors()
        if (shapes := tuple(one.shape for one in tensors)) not in self.graphs:
            self.graphs[shapes] = _Graph(batch.map(torch.empty_like))
        graph = self.graphs[shapes]
        for fixed, new in zip(graph.inputs.tensors(), tensors, strict=True):
            fixed.copy_(new)
        for rate, group in zip(self.rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        graph.steps += 1
        if not self.can_capture:
            return self._step(graph.inputs)
        if graph.steps <= _EAGER_STEPS:
            return self._warm_up(graph)
        replayed, loss = graph.captured = graph.captured or self._capture(graph.inputs)
        replayed.replay()
        return loss.clone()

    def _step(self, batch: Batch) -> Tensor:
        loss, groups = self.loss_of(batch), self.optimizer.param_groups
        # A number would be frozen into the graph. The scheduler and the checkpoints keep theirs.
        self.optimizer.param_groups = [
            group | {"lr": rate, "capturable": torch.cuda.is_current_stream_capturing()}
            for group, rate in zip(groups, self.rates, strict=True)
        ]
        try:
            with torch.autocast("cuda", enabled=False):
                loss.backward()
                self.optimizer.step()
        finally:
            self.optimizer.param_groups = groups
        self.optimizer.zero_grad()
        return loss.detach()

    def _warm_up(self, graph: _Graph) -> Tensor:
        """A real step, on the stream that will be captured."""
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            if graph.steps < _EAGER_STEPS:
                loss = self._step(graph.inputs)
            else:
                with _noting_waits() as waits:
                    loss = self._step(graph.inputs)
                if waits:
                    self.can_capture = False
                    say(f"Training without CUDA graphs: {waits[0].filename}:{waits[0].lineno} waits for the GPU.")
        main.wait_stream(self.stream)
        return loss

    def _capture(self, inputs: Batch) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory, self.stream, capture_error_mode="thread_local"):
            return graph, self._step(inputs)


class CudaGraphs(Callback):
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if (optimizer := trainer.optimizers[0]).defaults.get("fused"):
            module.whole_step = GraphedStep(module.training_loss, optimizer, module.device)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        module.whole_step = None
