"""A batch, as the loader, the augmentation and the training step pass it on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.target_batches import TargetBatch, Warp

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack


class Draw(NamedTuple):
    rows: Integers
    seed: tuple[int, ...]
    """All that is random about the batch follows from this, so no generator's state needs saving."""
    weight: float = 1.0
    """Of this rank's loss, so that a batch that does not divide evenly still counts each image alike."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(B, height, width, 3) uint8 from the pack. For the network: (B, 3, height, width) floats from 0 to 255."""
    targets: TargetBatch
    extents: Integers
    """(B, 2) the width and height that each picture covers from the top left corner."""
    draw: Draw
    centres: Floats | None = None
    """(B, 2) where the network is to see a window of each picture: the point that it should be centred on."""
    pack: "Pack | None" = None
    """Where the rows come from, in a batch that is to be scored."""
    warp: Warp | None = None
    """What the batch stage did to the pack's images."""
    features: Tensor | None = None
    """What the encoder's frozen part makes of the images, where that is cached."""
    hints: Tensor | None = None
    """(B, rows, columns, C) a teacher's feature maps."""
    parts: Integers | None = None
    """(B,) a number for each picture, which its relatives and the rest of its group share."""

    def _further(self) -> dict[str, Any]:
        return {name: tensor for name in ("features", "hints") if (tensor := getattr(self, name)) is not None}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        further: dict[str, Any] = {name: function(tensor) for name, tensor in self._further().items()}
        return replace(self, images=function(self.images), targets=self.targets.map(function), **further)

    def tensors(self) -> list[Tensor]:
        """Those that `map` reaches."""
        return [self.images, *self.targets.columns().values(), *self._further().values()]

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: send(tensor, device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, so that the host does not wait for the GPU."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
