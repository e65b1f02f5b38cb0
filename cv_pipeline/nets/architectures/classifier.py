"""One class for each image, by softmax."""

from torch import Tensor

from cv_pipeline.nets.pooled import PooledNetwork
from cv_pipeline.targets import Decoding


class Classifier(PooledNetwork):
    task = "classification"
    output_names = ("scores",)

    def decode(self, raw: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        return ((raw.float() / decoding.temperature).softmax(1),)
