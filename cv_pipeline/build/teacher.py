"""The feature maps of `teacher=`, which a student learns to match."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.build.choosing.costs import Means
from cv_pipeline.build.plan import Plan
from cv_pipeline.data.loading.features import FrozenEncoder
from cv_pipeline.errors import InputError
from cv_pipeline.inference.model_file import load_network
from cv_pipeline.nets.hardware import cpu_instructions
from cv_pipeline.nets.network import Network, OwnCode
from cv_pipeline.nets.vit_encoder import HybridEncoder, ViTEncoder
from cv_pipeline.resizing import PAD_GREY

_CHANNELS, _VIEWS, _VALUES_PER_PIXEL = 128, 2, 1


@torch.no_grad()
def _hints(teacher: Network, size: tuple[int, int], in_bfloat16: bool, images: Tensor) -> Tensor:
    """(B, rows, columns, C) over the student's padded (height, width), with vectors of about unit length."""
    device, encoder = images.device, teacher.to(images.device).encoder
    padded = F.pad(images, (0, size[1] - images.shape[3], 0, size[0] - images.shape[2]), value=PAD_GREY)
    normalised = (F.interpolate(padded, teacher.padded_size, mode="bilinear") - teacher.mean) / teacher.std
    with torch.autocast(device.type, enabled=in_bfloat16 if device.type == "cpu" else device.type == "cuda"):
        is_hybrid = isinstance(encoder, HybridEncoder)
        maps = encoder.frozen_features(normalised) if is_hybrid else encoder(normalised)[-1].permute(0, 2, 3, 1)  # type: ignore[operator]
    vectors = F.normalize(maps.float(), dim=3)
    if vectors.shape[3] <= _CHANNELS:
        return vectors
    # A random projection keeps the distances between cells, and makes the cache several times smaller.
    projection = torch.randn(vectors.shape[3], _CHANNELS, generator=torch.Generator().manual_seed(0))
    return vectors @ projection.div(_CHANNELS**0.5).to(device)


def teacher_of(plan: Plan, student: Network) -> FrozenEncoder | None:
    """Its `views` are 0 where it runs on each batch. None where there are no maps to match."""
    config, size = plan.config, plan.data.size
    if plan.teacher is None or not config.model.teacher_weight:
        return None
    if student.head is None or student.flat or isinstance(student.encoder, ViTEncoder):
        raise InputError("A teacher's feature maps suit only a convolutional encoder. Add model.teacher_weight=0.")
    teacher = load_network(config.file("teacher"), plan.teacher, OwnCode())
    in_bfloat16 = config.trainer.precision == "auto" and cpu_instructions() == "bfloat16"
    (height, width), images = student.padded_size, len(plan.data.packs["train"])
    is_cached = not size.resize.tiled and size.stored == size.resize
    is_cached &= Means(config).caches(_VALUES_PER_PIXEL * height * width * images * _VIEWS)
    key = f"teacher {plan.data.dataset.teacher} {height} {width} {in_bfloat16}"
    encode = partial(_hints, teacher, student.padded_size, in_bfloat16)
    return FrozenEncoder(encode, key, (width, height), _VIEWS * is_cached, plan.options.cache_dir)
