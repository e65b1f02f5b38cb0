"""What all semantic segmenters share: from coarse logits to a class for each of the input's pixels."""

from typing import ClassVar

from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.nets.network import Network
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.mask_decoding import logit


class Segmenter(Network):
    """`forward` gives (B, classes, h, w) logits that cover the padded input."""

    task = "segmentation"
    output_names: ClassVar[tuple[str, ...]] = ("mask", "logits")
    own_output_dimensions: ClassVar[int | None] = 4

    def enlarge(self, raw: Tensor, step: int = 1) -> Tensor:
        """(B, classes, height // step, width // step) logits for the input's pixels, or for squares of them."""
        logits = F.interpolate(raw.float(), [side // step for side in self.padded_size], mode="bilinear")
        return logits[:, :, : self.size[0] // step, : self.size[1] // step]

    def decode(self, raw: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        logits = self.enlarge(raw)
        if (positive := decoding.positive) is not None:
            found = logits[:, positive] - logits[:, 1 - positive] >= logit(decoding.positive_threshold)
            return (found if positive else ~found).byte(), logits
        return logits.max(1).indices.byte(), logits
