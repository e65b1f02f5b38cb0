"""How fast this CPU runs a transformer just now. Encoding cannot be cut short, so a budget is planned at that pace."""

import statistics
import timeit
from dataclasses import replace

from cv_pipeline.build.choosing.costs import Means, Transformer

_IMAGES, _GRID, _REPEATS = 16, 8, 3
_TOLERATED_SLOWDOWN = 1.1


def _seconds_for_an_image(transformer: Transformer) -> float:
    import torch

    from cv_pipeline.nets.hardware import cpu_instructions
    from cv_pipeline.nets.pretrained import timm_architecture
    from cv_pipeline.nets.seeding import borrowed_generator
    from cv_pipeline.nets.vit_encoder import ViTEncoder

    size = (_GRID * transformer.patch, _GRID * transformer.patch)
    with borrowed_generator():
        encoder = ViTEncoder(timm_architecture(transformer.name), transformer.patch, size).eval()
        images = torch.randn(_IMAGES, 3, *size)
    with torch.no_grad(), torch.autocast("cpu", enabled=cpu_instructions() == "bfloat16"):
        return statistics.median(timeit.repeat(lambda: encoder(images), number=1, repeat=_REPEATS)) / _IMAGES


def slower_means(means: Means, transformer: Transformer) -> Means | None:
    """None where the usual speed holds, or is to be assumed."""
    if not (means.may_be_timed and means.config.budget) or means.has_gpu:
        return None
    usual = means.duration(transformer.blocks * transformer.block_work(_GRID**2 + 1))
    slowdown = _seconds_for_an_image(transformer) / usual
    return replace(means, may_be_timed=False, slowdown=slowdown) if slowdown > _TOLERATED_SLOWDOWN else None
