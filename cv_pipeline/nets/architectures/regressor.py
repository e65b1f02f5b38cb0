"""Numbers for each image."""

from torch import Tensor

from cv_pipeline.nets.pooled import PooledNetwork
from cv_pipeline.targets import Decoding


class Regressor(PooledNetwork):
    task = "regression"
    output_names = ("values",)

    def decode(self, raw: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        raw = raw.float()
        return (raw * raw.new_tensor(decoding.deviations or 1) + raw.new_tensor(decoding.means or 0),)
