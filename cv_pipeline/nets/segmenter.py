"""A class for each cell of the pyramid's finest map, enlarged to the input's pixels."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.network import Network
from cv_pipeline.nets.pyramid import Pyramid
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.targets.mask_decoding import logit


class PixelHead(nn.Module):
    def __init__(self, pyramid: Pyramid, num_classes: int) -> None:
        super().__init__()
        self.pyramid = pyramid
        self.classes = nn.Conv2d(pyramid.width, num_classes, 1)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        logits: Tensor = self.classes(self.pyramid(maps, size)[0])
        return logits


class Segmenter(Network):
    """`forward` gives (B, classes, h, w) logits that cover the padded input."""

    output_names = ("mask", "logits")
    own_output_dimensions = 4

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return PixelHead(Pyramid(channels, strides, architecture), self.num_classes)

    def enlarge(self, raw: Tensor, step: int = 1) -> Tensor:
        """(B, classes, height // step, width // step) logits for the input's pixels, or for squares of them."""
        logits = F.interpolate(raw.float(), [side // step for side in self.padded_size], mode="bilinear")
        return logits[:, :, : self.size[0] // step, : self.size[1] // step]

    def decode(self, raw: Tensor) -> tuple[Tensor, ...]:
        logits = self.enlarge(raw)
        if (positive := self.decoding.positive) is not None:
            found = logits[:, positive] - logits[:, 1 - positive] >= logit(self.decoding.positive_threshold)
            return (found if positive else ~found).byte(), logits
        return logits.max(1).indices.byte(), logits
