"""What runs a network for the `Predictor`: PyTorch, onnxruntime or OpenVINO."""

from typing import Protocol

from cv_pipeline.images import Pixels
from cv_pipeline.targets import Decoding, Outputs


class Backend(Protocol):
    batch_pixels: int
    """How many input pixels make a good batch."""
    lanes: int
    """How many batches it should run side by side."""

    def __call__(self, images: Pixels, decoding: Decoding) -> Outputs:
        """(B, height, width, 3) uint8 RGB to the decoded outputs."""

    def in_lane(self, images: Pixels, decoding: Decoding) -> Outputs:
        """The same on one lane's share of the cores. The calling thread must be used for nothing else."""


def split_outputs(outputs: Outputs) -> list[Outputs]:
    """Each image's rows of a batch's outputs."""
    return [dict(zip(outputs, rows, strict=True)) for rows in zip(*outputs.values(), strict=True)]
