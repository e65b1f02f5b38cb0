"""Plain residual stages. From random weights they learn far more in a second than the mobile networks do."""

import math

from torch import Tensor, nn

from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.spec import Architecture


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, size: tuple[int, int]) -> None:
        super().__init__()
        shares = (0.25, 0.5, 1, 2, 3)[: int(math.log2(architecture.max_stride))]
        channels = [max(8, round(architecture.width * share / 8) * 8) for share in shares]
        self.steps = nn.ModuleList(conv_block(a, b, stride=2) for a, b in zip([3, *channels], channels, strict=False))
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_block(count, count), conv_block(count, count)) for count in channels[1:]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.steps[0](images)]
        for step, block in zip(self.steps[1:], self.blocks, strict=True):
            coarser = step(maps[-1])
            maps.append(coarser + block(coarser))
        return maps
