"""Writing a network as one ONNX file, and proving that the file predicts what the network does."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from cv_pipeline.data.synthetic import SHAPES, draw_scene
from cv_pipeline.errors import RunError
from cv_pipeline.images import PAD_GREY, Pixels
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.onnx_backend import INPUT_NAME
from cv_pipeline.inference.predictor import Backend, split_outputs
from cv_pipeline.nets.network import Network
from cv_pipeline.parallel import chunks
from cv_pipeline.targets import Outputs
from cv_pipeline.targets.boxes import MIN_SCORE

OPSET = 18
_TOLERANCE = 1e-3
_BOX_TOLERANCE = 0.1
_BORDERLINE_SHARE = 0.02
"""Rounding decides ties between classes and overlaps at the NMS limit, so this share of pixels or boxes may differ."""


class _Predicting(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network.predict(images)


def write_onnx(network: Network, card: ModelCard, path: Path) -> None:
    # With a batch of 1 the exporter would fix that dimension.
    example = torch.zeros(2, card.resize.height, card.resize.width, 3, dtype=torch.uint8)
    try:
        program = torch.onnx.export(
            _Predicting(network).eval(),
            (example,),
            input_names=[INPUT_NAME],
            output_names=network.output_names,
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
    model = program.model_proto
    graph = model.graph
    # These hold stack traces, with this machine's paths in them.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.helper.set_model_props(model, card.to_metadata())
    path.write_bytes(model.SerializeToString())


def _boxes_differ(ours: Outputs, theirs: Outputs) -> float:
    """The share of boxes that have no twin on the other side."""
    twins = (
        (np.abs(ours["boxes"][:, None] - theirs["boxes"]).max(2) < _BOX_TOLERANCE)
        & (np.abs(ours["scores"][:, None] - theirs["scores"]) < _TOLERANCE)
        & (ours["labels"][:, None] == theirs["labels"])
        & (ours["keep"][:, None] == theirs["keep"])
    )
    floor = max(MIN_SCORE, ours["scores"][-1], theirs["scores"][-1]) * 1.01
    matched = np.concatenate([twins.any(1)[ours["scores"] > floor], twins.any(0)[theirs["scores"] > floor]])
    return float(1 - matched.mean()) if len(matched) else 0.0


def _difference(ours: Outputs, theirs: Outputs, *, blank: bool) -> str | None:
    if {name: one.shape for name, one in ours.items()} != {name: one.shape for name, one in theirs.items()}:
        return "the outputs have other names or shapes"
    if "boxes" in ours:
        # Every cell of a blank image ties with its neighbours, so only the best score is defined.
        if not blank and (share := _boxes_differ(ours, theirs)) > _BORDERLINE_SHARE:
            return f"{share:.0%} of the boxes differ"
        ours, theirs = {"scores": ours["scores"][:1]}, {"scores": theirs["scores"][:1]}
    for name, values in ours.items():
        if name == "keep":
            # It follows from the scores, and one that lies on its threshold may fall either way.
            continue
        if values.dtype.kind != "f":
            if (share := (values != theirs[name]).mean()) > _BORDERLINE_SHARE:
                return f"{share:.0%} of `{name}` differs"
        elif not (gap := np.abs(values - theirs[name]).max()) <= _TOLERANCE * max(1, np.abs(values).max()):
            return f"`{name}` differs by up to {gap:.3g}"
    return None


def check_export(reference: Backend, exported: Backend, card: ModelCard, inputs: Sequence[Pixels] = ()) -> int:
    """Compare on a blank image, generated scenes and `inputs`, in batches of 1 and 3. Returns how many images."""
    rng, size = np.random.default_rng(0), (card.resize.width, card.resize.height)
    scenes = [draw_scene(rng, list(range(len(SHAPES))), (7, 16)).image.resize(size) for _ in range(5)]
    images = np.stack([np.full((*size[::-1], 3), PAD_GREY, np.uint8), *map(np.asarray, scenes), *inputs])
    for rows in ([0], [1], *chunks(range(len(images)), 3)):
        pairs = zip(rows, split_outputs(reference(images[rows])), split_outputs(exported(images[rows])), strict=True)
        for row, ours, theirs in pairs:
            if difference := _difference(ours, theirs, blank=row == 0):
                raise RunError(
                    f"The ONNX model does not predict what the PyTorch model does ({difference}), so it was not kept."
                )
    return len(images)


def latency(backend: Backend, image: Pixels) -> float:
    """Median seconds for one image, over about half a second."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        began = time.perf_counter()
        backend(image[None])
        times.append(time.perf_counter() - began)
    return statistics.median(times)
