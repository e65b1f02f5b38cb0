"""What this machine can do."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def cpu_instructions() -> str:
    """ "bfloat16", or else torch's name for the widest vectors. `ATEN_CPU_CAPABILITY` narrows them."""
    vectors = torch.backends.cpu.get_cpu_capability()
    return "bfloat16" if vectors == "AVX512" and torch.cpu._is_avx512_bf16_supported() else vectors


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last makes convolutions faster, but breaks BatchNorm's backward pass on MPS (pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def in_layout_for_device(maps: torch.Tensor) -> torch.Tensor:
    return maps if memory_format(maps.device) == torch.channels_last else maps.contiguous()


class _Precisions:
    """torch's settings are the whole process's, so they are put back only when the last thread is done."""

    lock = threading.Lock()
    users = 0
    before: tuple[tuple[Any, str], ...] = ()


def _restore(setting: Any, value: str) -> None:
    """One that only followed the setting above it goes on following it."""
    setting.fp32_precision = "none"
    if setting.fp32_precision != value:
        setting.fp32_precision = value


@contextmanager
def exportable_precision() -> Iterator[None]:
    """The exporter reads cuDNN's old TF32 flag, and fails if the new ones disagree with it."""
    cudnn: Any = torch.backends.cudnn
    before = [(setting, setting.fp32_precision) for setting in (cudnn, cudnn.conv, cudnn.rnn)]
    cudnn.allow_tf32 = True
    try:
        with torch.autocast("cpu", enabled=False):
            yield
    finally:
        for setting, value in before:
            _restore(setting, value)


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Without TF32, bfloat16 or autocast, whatever the caller has allowed."""
    backends: Any = torch.backends
    settings = {
        "cuda": (backends.cuda.matmul, backends.cudnn.conv),
        "cpu": (backends.mkldnn.matmul, backends.mkldnn.conv),
    }
    with _Precisions.lock:
        _Precisions.users += 1
        for setting in settings.get(device.type, ()):
            if setting.fp32_precision not in ("ieee", "none"):
                _Precisions.before += ((setting, setting.fp32_precision),)
                setting.fp32_precision = "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        with _Precisions.lock:
            _Precisions.users -= 1
            if not _Precisions.users:
                for setting, value in _Precisions.before:
                    _restore(setting, value)
                _Precisions.before = ()
