"""A network with its decoding, as one ONNX file."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from cv_pipeline.errors import RunError
from cv_pipeline.inference.backends.onnx_backend import INPUT_NAME
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.hardware import exportable_precision
from cv_pipeline.nets.network import Network
from cv_pipeline.targets import Decoding

OPSET = 18


class _Predicting(nn.Module):
    def __init__(self, network: Network, decoding: Decoding) -> None:
        super().__init__()
        self.network, self.decoding = network, decoding

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network.predict(images, self.decoding)


@exportable_precision()
def to_onnx(network: Network, card: ModelCard) -> onnx.ModelProto:
    # With a batch of 1 the exporter would fix that dimension.
    example = torch.zeros(2, card.resize.height, card.resize.width, 3, dtype=torch.uint8)
    try:
        program = torch.onnx.export(
            _Predicting(network, card.decoding).eval(),
            (example,),
            input_names=[INPUT_NAME],
            output_names=[*network.output_names, *network.field_names],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(
            f"torch cannot export this network to ONNX: {cause[:300]}. Try another model.encoder."
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # These hold stack traces, with this machine's paths in them.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def write_onnx(model: onnx.ModelProto, card: ModelCard, folder: Path) -> Path:
    onnx.helper.set_model_props(model, card.to_metadata())
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path
