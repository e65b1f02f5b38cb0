"""Quantising an ONNX graph with onnxruntime's tools. Decoding stays in floats."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from cv_pipeline.images import Pixels
from cv_pipeline.inference.backends.onnx_backend import INPUT_NAME
from cv_pipeline.parallel import chunks

_FLOAT_CONVOLUTIONS = 6
"""MobileNet's first layers have channels of very unequal ranges. In int8 they cost up to 0.04, and save no time."""
_STATIC_OPERATORS = ["Conv", "Relu", "Add", "Mul", "Resize"]
_PIXELS_A_BATCH = 2**16


class _Batches:
    def __init__(self, inputs: Sequence[Pixels]) -> None:
        self.batches = chunks(inputs, max(1, 3 * _PIXELS_A_BATCH // inputs[0].size))

    def get_next(self) -> dict[str, Pixels] | None:
        batch = next(self.batches, None)
        return {INPUT_NAME: np.stack(batch)} if batch else None


def _convolutional_nodes(graph: onnx.GraphProto) -> list[str]:
    """The later convolutions, and what lies between them. A transformer's blocks do not."""
    convolutions = [node.name for node in graph.node if node.op_type == "Conv"][_FLOAT_CONVOLUTIONS:]
    after, before = set[str](), set[str]()
    for node in graph.node:
        if node.name in convolutions or (node.op_type != "LayerNormalization" and not after.isdisjoint(node.input)):
            after.update(node.output)
    for node in reversed(graph.node):
        # A mask head reads boxes, whose coordinates need more than 8 bits.
        if node.name in convolutions or (node.op_type != "GridSample" and not before.isdisjoint(node.output)):
            before.update(node.input)
    between = (node.name for node in graph.node if after & before & {*node.output})
    return [*convolutions, *between]


@contextmanager
def _without_advice() -> Iterator[None]:
    """The tools log to the root logger, which would also give the caller's program a handler of its own."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


@_without_advice()
def quantised(model: onnx.ModelProto, inputs: Sequence[Pixels], scratch: Path) -> onnx.ModelProto:
    """Convolutions get the ranges that `inputs` show.

    Linear layers get theirs anew for each batch, since a transformer's outliers suit no fixed range.
    Weights take 7 bits, as CPUs without VNNI instructions would overflow with 8.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    common = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    onnx.save(model, path := scratch / "quantised.onnx")
    if nodes := _convolutional_nodes(model.graph):
        quantization.quantize_static(
            path,
            path,
            _Batches(inputs),
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=_STATIC_OPERATORS,
            nodes_to_quantize=nodes,
            # The mean of the batches' ranges, which one odd image cannot stretch.
            extra_options={"CalibMovingAverage": True},
            **common,
        )
    quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], **common)
    return onnx.load(path)
