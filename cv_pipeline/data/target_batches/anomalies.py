"""Whether each image is bad, as a tensor. Nothing learns from where, so no mask travels with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.target_batches.base import MakeCutter, SpatialBatch, Windows
from cv_pipeline.data.target_batches.whole_image import WholeImageBatch
from cv_pipeline.targets import Anomaly
from cv_pipeline.targets.anomaly import CLASSES

if TYPE_CHECKING:
    from cv_pipeline.data.loading.pack import Pack


@dataclass(frozen=True)
class AnomalyBatch(WholeImageBatch, SpatialBatch):
    is_bad: Tensor
    """(B,)"""

    @classmethod
    def stack(cls, targets: Sequence[Any]) -> Self:
        return cls(torch.tensor([target.is_bad for target in targets]))

    def unstack(self) -> list[Anomaly]:
        return [Anomaly.labelled((1, 1), CLASSES[1:] * is_bad) for is_bad in self.is_bad.tolist()]

    @classmethod
    def window_reader(cls, pack: "Pack", make_cutter: MakeCutter) -> Callable[[Windows], Self]:
        every = cls.stack([sample.target for sample in pack.samples])
        return lambda windows: cls(every.is_bad[windows.rows])

    @classmethod
    def object_points(cls, pack: "Pack") -> tuple[Integers, Integers, Floats]:
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 2))
