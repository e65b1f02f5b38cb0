"""Running an exported model with OpenVINO, without torch."""

import sys
from pathlib import Path
from typing import Any

from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels
from cv_pipeline.inference.card import METADATA_KEY, ModelCard
from cv_pipeline.targets import Decoding, Outputs

_CONVERTER = "openvino.tools.ovc"


def import_openvino() -> Any:
    """Without its converter, which reports to Intel as it is imported. The package passes over one that fails."""
    is_ours = _CONVERTER not in sys.modules
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER, None)
    try:
        import openvino
    except ImportError:
        raise InputError("OpenVINO is an optional extra. Install it with `pip install openvino`.") from None
    finally:
        if is_ours:
            del modules[_CONVERTER]
    return openvino


class OpenVinoBackend:
    batch_pixels = 2**18
    lanes = 2
    """Its own threads share the cores, and the second batch waits ready for them."""

    def __init__(self, path: Path) -> None:
        """`path` is the `.xml` file, with its `.bin` beside it."""
        core = import_openvino().Core()
        try:
            model = core.read_model(path, path.with_suffix(".bin"))
            # It would otherwise use bfloat16 where the CPU has that.
            self.compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        except RuntimeError:
            raise InputError(
                f"{path} is no OpenVINO model, or {path.stem}.bin beside it is missing or truncated. Export it again."
            ) from None
        metadata = (
            {METADATA_KEY: model.get_rt_info(METADATA_KEY).astype(str)} if model.has_rt_info(METADATA_KEY) else {}
        )
        self.card = ModelCard.from_metadata(metadata, path)
        self.names = [output.any_name for output in model.outputs]

    def __call__(self, images: Pixels, decoding: Decoding) -> Outputs:
        """The graph holds its card's decoding. Other thresholds are applied to its scores afterwards."""
        return dict(zip(self.names, self.compiled.create_infer_request().infer(images).values(), strict=True))

    in_lane = __call__
