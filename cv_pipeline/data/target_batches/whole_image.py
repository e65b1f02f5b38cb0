"""Classes, several labels and numbers, as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from cv_pipeline.arrays import Integers
from cv_pipeline.data.target_batches.base import MakeReader, TargetBatch, Warp
from cv_pipeline.targets import Label, Tags, Values

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack


@dataclass(frozen=True)
class WholeImageBatch(TargetBatch):
    """For targets of whole images, which make one row each in one tensor."""

    @classmethod
    def reader(cls, pack: "Pack", make_reader: MakeReader) -> Callable[[Integers], Self]:
        every = cls.stack([sample.target for sample in pack.samples])
        return lambda rows: every.map(lambda tensor: torch.from_numpy(tensor.numpy()[rows]))

    def warped(self, warp: Warp) -> Self:
        return self


@dataclass(frozen=True)
class LabelBatch(WholeImageBatch):
    labels: Tensor
    """(B,)"""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.tensor([target.index for target in targets]))

    def unstack(self) -> list[Label]:
        return [Label(index) for index in self.labels.tolist()]


@dataclass(frozen=True)
class TagBatch(WholeImageBatch):
    present: Tensor
    """(B, classes) booleans."""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([target.present for target in targets])))

    def unstack(self) -> list[Tags]:
        return [Tags(row) for row in self.present.cpu().numpy()]


@dataclass(frozen=True)
class ValueBatch(WholeImageBatch):
    values: Tensor
    """(B, targets) in the user's units, with NaN where a label has no value."""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.from_numpy(np.stack([target.values for target in targets], dtype=np.float32)))

    def unstack(self) -> list[Values]:
        return [Values(row) for row in self.values.cpu().double().numpy()]
