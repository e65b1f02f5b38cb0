"""The pixels as they are. With the head's one layer, that makes a linear model."""

from torch import Tensor, nn

from cv_pipeline.nets.spec import Architecture


class Encoder(nn.Module):
    flat = True

    def __init__(self, architecture: Architecture, size: tuple[int, int]) -> None:
        super().__init__()
        # Keeps the input's length near 1 at any size, so that the usual learning rates are stable.
        self.scale = (3 * size[0] * size[1]) ** -0.5

    def forward(self, images: Tensor) -> list[Tensor]:
        return [images.flatten(1)[:, :, None, None] * self.scale]
