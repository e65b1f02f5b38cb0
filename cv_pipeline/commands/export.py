"""`export`: write the model as one ONNX file, and keep it only if it predicts the same."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from cv_pipeline.build.dataset import cache_dir_of
from cv_pipeline.build.history import with_history
from cv_pipeline.build.predictor import own_code, with_box_options
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.config.request import Request
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.files import replacing
from cv_pipeline.images import read_image
from cv_pipeline.inference.backends.onnx_backend import OnnxBackend
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.sources.files import find_files
from cv_pipeline.launch.run_folder import Run, announce, run_folder

_MOST_CHECKED = 18


def run(request: Request) -> Run:
    request = for_verb(request, "export")
    config = request.config
    weights = config.file("weights")
    if weights.suffix.lower() == ".onnx":
        raise InputError(f"{weights} is an export already. Give the run's model.safetensors as weights=.")
    card = read_card(weights)
    refuse_unused(request, card=card)
    card = replace(card, decoding=with_box_options(card.decoding, config.model).at_threshold(config.threshold))
    card, pictures = with_history(card, weights, cache_dir_of(config)), []
    if config.source:
        files = find_files(Path(config.source))[0]
        pictures = [
            card.resize.central_input(read_image(one.path, None, card.rendering))
            for one in files[:: -(-len(files) // _MOST_CHECKED)]
        ]

    with run_folder(config.run_dir, "export") as folder:
        from cv_pipeline.inference.backends.torch_backend import TorchBackend, choose_device
        from cv_pipeline.inference.export.check import check_export, latency
        from cv_pipeline.inference.export.onnx_file import OPSET, write_onnx
        from cv_pipeline.inference.model_file import load_network

        network, path = load_network(weights, card, own_code(config.model)), folder / "model.onnx"
        with replacing(path) as scratch:
            write_onnx(network, card, scratch)
            exported = OnnxBackend(scratch)
            count = check_export(TorchBackend(network, choose_device("cpu")), exported, card, pictures)
    seconds = latency(
        exported,
        card.resize.central_input(Image.effect_noise((card.resize.width, card.resize.height), 50).convert("RGB")),
        card.decoding,
    )
    say(f"The ONNX model (opset {OPSET}) predicts what the PyTorch model does, on {count} images.")
    say(
        f"{path.stat().st_size / 1e6:.1f} MB; "
        f"{1000 * seconds:.2f} ms for one {card.resize.width}×{card.resize.height} image on this CPU."
    )
    announce(folder, "model.onnx")
    return Run(folder, weights=path)
