"""Running a PyTorch network for prediction."""

import threading
from collections.abc import Callable

import torch

from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels
from cv_pipeline.nets.fuse_bn import with_fused_batchnorm
from cv_pipeline.nets.hardware import full_float32
from cv_pipeline.nets.network import Network
from cv_pipeline.parallel import THREADS
from cv_pipeline.targets import Decoding, Outputs


def choose_device(accelerator: str) -> torch.device:
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    wanted = {"auto": list(available), "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    found = next((name for name in wanted if name in available and available[name]()), None)
    if found is None:
        raise InputError(
            f"The device {accelerator} is not available here. Use auto, cpu, cuda or mps as trainer.accelerator, "
            "or as load's device."
        )
    return torch.device(found)


class TorchBackend:
    """Always in full float32, so that a model predicts the same on every device and in ONNX."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = with_fused_batchnorm(network).to(device), device
        self.batch_pixels = 2**18 if device.type == "cpu" else 2**22
        self.threads = torch.get_num_threads()
        self.lanes = min(self.threads, THREADS) if device.type == "cpu" else 1

    def in_lane(self, images: Pixels, decoding: Decoding) -> Outputs:
        if torch.get_num_threads() != (share := self.threads // self.lanes):
            torch.set_num_threads(share)
            # That is this thread's own number, but also the one that new threads start with, which is put back.
            (other := threading.Thread(target=torch.set_num_threads, args=(self.threads,))).start()
            other.join()
        return self(images, decoding)

    def __call__(self, images: Pixels, decoding: Decoding) -> Outputs:
        with torch.inference_mode(), full_float32(self.device):
            return self.network.named(self.network.predict(torch.tensor(images).to(self.device), decoding))
