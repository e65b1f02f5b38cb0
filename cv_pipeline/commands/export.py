"""`export`: write the model for onnxruntime or OpenVINO, and keep it only if it predicts as it should."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from cv_pipeline.build.dataset import cache_dir_of, holding_cache
from cv_pipeline.build.history import with_history
from cv_pipeline.build.predictor import own_code, with_box_options
from cv_pipeline.build.quantising import Int8Data, refuse_heavy_loss, with_same_rejects
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels, read_image
from cv_pipeline.inference.backends.openvino_backend import import_openvino
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import is_export, load_export, read_card
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.inference.sources.files import find_files, is_video
from cv_pipeline.launch.run_folder import Run, announce, run_folder

_MOST_CHECKED = 18


def _pictures_to_check(config: Config, card: ModelCard) -> list[Pixels]:
    if config.source is None:
        return []
    if isinstance(config.source, str) or is_video((files := find_files(config.source)[0])[0]):
        raise InputError("An export is checked on images, so give some as source=, or leave it out.")
    chosen = files[:: -(-len(files) // _MOST_CHECKED)]
    return [card.resize.central_input(read_image(one.path, None, card.rendering)) for one in chosen]


def _export(config: Config, card: ModelCard, pictures: list[Pixels], data: Int8Data | None, scratch: Path) -> Path:
    """Gives the file to load. Its folder holds nothing but the export."""
    from cv_pipeline.inference.backends.torch_backend import TorchBackend, choose_device
    from cv_pipeline.inference.export.check import check_export, latencies
    from cv_pipeline.inference.export.int8 import quantised
    from cv_pipeline.inference.export.onnx_file import OPSET, to_onnx, write_onnx
    from cv_pipeline.inference.export.openvino_files import write_openvino
    from cv_pipeline.inference.model_file import load_network

    network, is_onnx = (
        load_network(config.file("weights"), card, own_code(config.model)),
        config.export.format == "onnx",
    )
    write, graph = write_onnx if is_onnx else write_openvino, to_onnx(network, card)
    (folder := scratch / "export").mkdir()
    exported = load_export(path := write(graph, card, folder))
    count = check_export(TorchBackend(network, choose_device("cpu")), exported.backend, card, pictures)
    kind = f"ONNX model (opset {OPSET})" if is_onnx else "OpenVINO model"
    say(f"The {'float32 ' * bool(data)}{kind} predicts what the PyTorch model does, on {count} images.")
    if data:
        graph, before = quantised(graph, data.inputs, scratch), exported
        exported = load_export(write(graph, card, scratch))
        expected, after, batch = (
            data.scored(before),
            data.scored(exported),
            np.stack(data.inputs[: exported.batch_size]),
        )
        card = with_same_rejects(card, expected, after)
        after = data.scored_again(after, Predictor(card, exported.backend))
        slow, quick = latencies([before.backend, exported.backend], batch, card.decoding)
        refuse_heavy_loss(expected, after, slow / quick)
        # It may still have the files open.
        del before, expected
        path = write(graph, replace(card, score=after.for_card()), folder)
    size = card.resize.width, card.resize.height
    noise = card.resize.central_input(Image.effect_noise(size, 50).convert("RGB"))
    (seconds,) = latencies([exported.backend], noise[None], card.decoding)
    megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    say(f"{megabytes:.1f} MB; {1000 * seconds:.2f} ms for one {size[0]}×{size[1]} image on this CPU.")
    return path


def run(request: Request) -> Run:
    request = for_verb(request, "export")
    config = request.config
    weights = config.file("weights")
    if is_export(weights):
        raise InputError(f"{weights} is an export already. Give the run's model.safetensors as weights=.")
    if config.export.format == "openvino":
        import_openvino()
    card = read_card(weights)
    with ExitStack() as stack:
        data = None
        if config.export.int8:
            stack.enter_context(holding_cache(config))
            data = Int8Data.read(config, card)
        refuse_unused(request, data.dataset if data else None, card)
        card = replace(card, decoding=with_box_options(card.decoding, config.model).at_threshold(config.threshold))
        card, pictures = with_history(card, weights, cache_dir_of(config)), _pictures_to_check(config, card)
        folder = stack.enter_context(run_folder(config.run_dir, "export"))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", folder)))
        path = _export(config, card, pictures, data, scratch)
        names = [file.replace(folder / file.name).name for file in sorted(path.parent.iterdir())]
    announce(folder, *names)
    return Run(folder, weights=folder / path.name)
