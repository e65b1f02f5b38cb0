"""A multilayer perceptron: `depth` hidden layers of `width` units on the pixels."""

from itertools import pairwise

from torch import Tensor, nn

from cv_pipeline.nets.spec import Architecture


class Encoder(nn.Module):
    flat = True

    def __init__(self, architecture: Architecture, size: tuple[int, int]) -> None:
        super().__init__()
        units = [3 * size[0] * size[1], *[architecture.width] * architecture.depth]
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(units)))
        # As in the linear model. The first weights grow by as much, so that the units start out just as lively.
        self.scale = units[0] ** -0.5
        nn.init.normal_(next(self.parameters()))

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.layers(images.flatten(1) * self.scale)[:, :, None, None]]
