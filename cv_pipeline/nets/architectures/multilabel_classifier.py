"""Any number of classes for each image, by a sigmoid for each."""

from torch import Tensor

from cv_pipeline.nets.pooled import PooledNetwork
from cv_pipeline.targets import Decoding


class MultilabelClassifier(PooledNetwork):
    task = "multilabel"
    output_names = ("scores", "keep")

    def decode(self, raw: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        scores = raw.float().sigmoid()
        return scores, scores >= scores.new_tensor(decoding.thresholds or 0.5)
