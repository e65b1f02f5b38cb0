"""Pooled features and a linear head."""

from collections.abc import Sequence

from torch import Tensor, nn

from cv_pipeline.nets.network import Network
from cv_pipeline.nets.spec import Architecture


class PooledHead(nn.Module):
    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)
        self.classes = nn.Linear(channels, outputs)
        # Starting from zero, the head sends no noise into a pretrained encoder.
        nn.init.zeros_(self.classes.weight)
        nn.init.zeros_(self.classes.bias)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        logits: Tensor = self.classes(self.norm(maps[-1].mean((2, 3))))
        return logits


class Classifier(Network):
    """`forward` gives (B, classes) logits."""

    output_names = ("scores",)
    own_output_dimensions = 2

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return PooledHead(channels[-1], self.num_classes)

    def decode(self, raw: Tensor) -> tuple[Tensor, ...]:
        return ((raw.float() / self.decoding.temperature).softmax(1),)
