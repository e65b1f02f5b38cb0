"""The textbook network: `depth` blocks of convolution, BatchNorm, ReLU and 2×2 max pooling."""

from itertools import accumulate, pairwise

from torch import Tensor, nn

from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.spec import Architecture

_MOST_DOUBLINGS = 3


class Encoder(nn.Module):
    """The first block has `width` / 2 channels, and each of the next three doubles them."""

    def __init__(self, architecture: Architecture, size: tuple[int, int]) -> None:
        super().__init__()
        channels = [architecture.width // 2 * 2 ** min(block, _MOST_DOUBLINGS) for block in range(architecture.depth)]
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_block(inputs, outputs), nn.MaxPool2d(2, ceil_mode=True))
            for inputs, outputs in pairwise([3, *channels])
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(accumulate(self.blocks, lambda features, block: block(features), initial=images))[1:]
