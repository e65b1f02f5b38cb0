"""A small mask head after Mask R-CNN (He et al., 2017), which looks at each object in a detailed map."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.object_crops import TallMap, for_objects
from cv_pipeline.nets.object_heads import DetailMap
from cv_pipeline.targets.instances import MIN_SCORE
from cv_pipeline.targets.object_masks import GRID

_SIDE = GRID // 2


class MaskNetwork(nn.Module):
    """Knowing where in the box each cell lies, it can tell the box's own object from a neighbour that touches it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.zeros(1, width, _SIDE, _SIDE))
        self.near = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
        self.far = nn.Sequential(
            nn.Conv2d(width, width, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.mix = nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
        self.last = nn.Conv2d(width, 4, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=1)

    def forward(self, crops: Tensor) -> Tensor:
        near = self.near(in_layout_for_device(crops + self.places))
        mixed = self.mix(near + F.interpolate(self.far(near), scale_factor=2.0, mode="nearest"))
        return F.pixel_shuffle(self.last(mixed), 2)[:, 0]


class MaskFeatures(NamedTuple):
    detail: TallMap
    network: MaskNetwork

    def logits(self, images: Tensor, frames: Tensor) -> Tensor:
        """(N, GRID, GRID) over (N, 4, 2) frames, in the `images` of these numbers."""
        logits: Tensor = self.network(self.detail.crops(images, frames, _SIDE))
        return logits

    def of_objects(self, frames: Tensor, scores: Tensor, use: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """(B, K, ...) what `use` makes of the logits and frames. Rows that hold no object are 0."""
        return for_objects(scores >= MIN_SCORE, frames, lambda images, own: use(self.logits(images, own), own))


class MaskBranch(nn.Module):
    def __init__(self, channels: Sequence[int], strides: Sequence[float], fpn: FPN) -> None:
        super().__init__()
        self.detail, self.network = DetailMap(channels, strides, fpn, fpn.width // 2), MaskNetwork(fpn.width // 2)

    def forward(self, maps: Sequence[Tensor], finest: Tensor, size: Sequence[int]) -> MaskFeatures:
        return MaskFeatures(TallMap.of(self.detail(maps, finest, size), self.detail.stride), self.network)
