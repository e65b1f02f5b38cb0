"""An ONNX graph as OpenVINO's two files."""

from pathlib import Path

import onnx

from cv_pipeline.errors import RunError
from cv_pipeline.inference.backends.openvino_backend import import_openvino
from cv_pipeline.inference.card import ModelCard


def write_openvino(model: onnx.ModelProto, card: ModelCard, folder: Path) -> Path:
    """Gives `model.xml`, which has its weights in `model.bin`."""
    openvino = import_openvino()
    try:
        converted = openvino.Core().read_model(model.SerializeToString())
    except Exception as error:
        raise RunError(f"OpenVINO cannot read this network: {' '.join(str(error).split())[-300:]}") from None
    # An output may have several names, among them those of inner tensors.
    for output, named in zip(converted.outputs, model.graph.output, strict=True):
        output.get_tensor().set_names({named.name})
    for key, value in card.to_metadata().items():
        converted.set_rt_info(value, key)
    openvino.save_model(converted, path := folder / "model.xml", compress_to_fp16=False)
    return path
