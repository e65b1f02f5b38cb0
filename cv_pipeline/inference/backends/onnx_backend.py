"""Running an exported model with onnxruntime, without torch."""

import os
from pathlib import Path
from typing import Any

from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.parallel import CORES
from cv_pipeline.targets import Decoding, Outputs

INPUT_NAME = "images"
_MOST_LANES = 32


def _session(content: bytes, threads: int) -> Any:
    """From bytes, so that the file cannot point at others on this machine."""
    # Read when onnxruntime is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    # Threads that spin between batches would take the cores from decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class OnnxBackend:
    batch_pixels = 2**17
    lanes = min(CORES, _MOST_LANES)

    def __init__(self, path: Path) -> None:
        try:
            self.session, self.lane_session = (_session(path.read_bytes(), threads) for threads in (CORES, 1))
        except Exception as error:
            raise InputError(
                f"{path} is truncated, or is no ONNX model. Export it again. ({str(error)[:200]})"
            ) from None
        self.card = ModelCard.from_metadata(self.session.get_modelmeta().custom_metadata_map, path)
        self.names = [output.name for output in self.session.get_outputs()]

    def __call__(self, images: Pixels, decoding: Decoding) -> Outputs:
        """The graph holds its card's decoding. Other thresholds are applied to its scores afterwards."""
        return dict(zip(self.names, self.session.run(None, {INPUT_NAME: images}), strict=True))

    def in_lane(self, images: Pixels, decoding: Decoding) -> Outputs:
        return dict(zip(self.names, self.lane_session.run(None, {INPUT_NAME: images}), strict=True))
