"""The feature pyramid network (FPN) that the detector and the segmenter share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.layers import conv_block, resized
from cv_pipeline.nets.spec import Architecture

_LEAST_CARRIED = 16


class FPN(nn.Module):
    """Merges an encoder's maps from coarse to fine (Lin et al., 2017) into one map for each stride.

    It adds one level beyond the encoder's last. That gives most of a further stage's wide view for little of its cost.
    With `bottom_up`, strided convolutions first carry the maps that are finer than any level into the finest one.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[float], architecture: Architecture) -> None:
        """`channels` and `strides` describe the encoder's maps. Each level reads the one nearest its own stride."""
        super().__init__()
        self.width = width = architecture.width
        powers = range(int(math.log2(architecture.min_stride)), int(math.log2(architecture.max_stride)) + 2)
        self.strides = [2**power for power in powers]
        self.sources = [
            min(reversed(range(len(strides))), key=lambda source: abs(math.log(strides[source] / stride)))
            for stride in self.strides[:-1]
        ]
        channels, self.finer = list(channels), nn.ModuleList()
        for source in range(self.sources[0] if architecture.bottom_up else 0):
            carried = max(_LEAST_CARRIED, width >> (self.sources[0] - 1 - source))
            self.finer.append(conv_block(channels[source], carried, stride=2))
            channels[source + 1] += carried
        self.laterals = nn.ModuleList(conv_block(channels[source], width, 1) for source in self.sources)
        self.coarsest = nn.Sequential(conv_block(width, width, stride=2), conv_block(width, width))
        self.mixers = nn.ModuleList(conv_block(width, width) for _ in self.sources)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Tensor]:
        """`size` is the input's (height, width), a multiple of the encoder's stride. Gives maps fine to coarse."""
        maps = list(maps)
        for source, step in enumerate(self.finer):
            coarser = maps[source + 1]
            maps[source + 1] = torch.cat([coarser, resized(step(maps[source]), coarser.shape[2:]).to(coarser.dtype)], 1)
        merged: list[Tensor] = []
        for level in reversed(range(len(self.sources))):
            rows, columns = (side // self.strides[level] for side in size)
            lateral = resized(self.laterals[level](maps[self.sources[level]]), (rows, columns))
            if not merged:
                merged.append(self.coarsest(lateral))
            coarser = F.interpolate(merged[0], scale_factor=2.0, mode="nearest")[:, :, :rows, :columns]
            merged.insert(0, self.mixers[level](lateral + coarser))
        return merged
