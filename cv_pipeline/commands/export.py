"""`export`: write the model as one ONNX file, and keep it only if it predicts the same."""

from dataclasses import replace

from PIL import Image

from cv_pipeline.commands.building import own_network
from cv_pipeline.commands.reading import chosen_threshold
from cv_pipeline.commands.request import Request, Run, announce, run_folder
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.files import replacing
from cv_pipeline.images import read_image
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.onnx_backend import OnnxBackend
from cv_pipeline.inference.sources import find_images

_MOST_CHECKED = 18


def run(request: Request) -> Run:
    settings = request.composer.before_task()
    weights, threshold = settings.file("weights"), chosen_threshold(settings)
    if weights.suffix.lower() == ".onnx":
        raise InputError(f"{weights} is an export already. Give the run's model.safetensors as weights=.")
    card = read_card(weights)
    card = replace(card, decoding=card.decoding.at_threshold(threshold))
    pictures = []
    if source := settings.path("source"):
        base, names = find_images(source)
        pictures = [
            card.resize.central_input(read_image(base / name)) for name in names[:: -(-len(names) // _MOST_CHECKED)]
        ]

    with run_folder(settings, "export") as folder:
        from cv_pipeline.inference.model_file import load_network
        from cv_pipeline.inference.onnx_export import OPSET, check_export, latency, write_onnx
        from cv_pipeline.inference.torch_backend import TorchBackend, choose_device

        network, path = load_network(weights, card, own_network(settings)), folder / "model.onnx"
        with replacing(path) as scratch:
            write_onnx(network, card, scratch)
            exported = OnnxBackend(scratch)
            count = check_export(TorchBackend(network, choose_device("cpu")), exported, card, pictures)
    seconds = latency(
        exported,
        card.resize.central_input(Image.effect_noise((card.resize.width, card.resize.height), 50).convert("RGB")),
    )
    say(f"The ONNX model (opset {OPSET}) predicts what the PyTorch model does, on {count} images.")
    say(
        f"{path.stat().st_size / 1e6:.1f} MB; "
        f"{1000 * seconds:.2f} ms for one {card.resize.width}×{card.resize.height} image on this CPU."
    )
    announce(folder, "model.onnx")
    return Run(folder, weights=path)
