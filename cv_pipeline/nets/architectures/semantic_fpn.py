"""A segmenter that classifies each cell of the FPN's finest map."""

from collections.abc import Sequence

from torch import Tensor, nn

from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.nets.spec import Architecture


class PixelHead(nn.Module):
    class_layers = ("classes",)

    def __init__(self, pyramid: FPN, num_classes: int) -> None:
        super().__init__()
        self.pyramid = pyramid
        self.classes = nn.Conv2d(pyramid.width, num_classes, 1)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        logits: Tensor = self.classes(self.pyramid(maps, size)[0])
        return logits


class SemanticFPN(Segmenter):
    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return PixelHead(FPN(channels, strides, architecture), self.num_classes)
