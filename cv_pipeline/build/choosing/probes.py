"""How well a frozen encoder's features explain the labels of a few training images."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cv_pipeline.arrays import Floats
from cv_pipeline.build.choosing.costs import LIGHT_STRIDE
from cv_pipeline.data.dataset.probing import as_columns
from cv_pipeline.data.loading.features import FeatureCache, FrozenEncoder, View
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.nets.hardware import cpu_instructions
from cv_pipeline.nets.pretrained import find_pretrained, timm_architecture
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.vit_encoder import ViTEncoder
from cv_pipeline.ops.ridge import explained_shares


def pretrained_features(
    pack: Pack,
    name: str,
    token_stride: int | None,
    weights: Path | None,
    cache_dir: Path,
    max_stride: int = LIGHT_STRIDE,
) -> Floats:
    """(images, C) the mean of a timm model's last map. They are cached, so a sweep's trials share them."""
    pretrained, size = find_pretrained(name, weights), (pack.resize.height, pack.resize.width)
    mean, std = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in (pretrained.mean, pretrained.std))

    @cache
    def encoder() -> torch.nn.Module:
        body = timm_architecture(name)
        with borrowed_generator():
            if token_stride is None:
                return TimmEncoder(body, max_stride, size, pretrained.file).eval()
            return ViTEncoder(body, token_stride, size, pretrained.file).eval()

    @torch.no_grad()
    def pooled(images: Tensor) -> Tensor:
        network = encoder()
        with torch.autocast("cpu", enabled=token_stride is not None and cpu_instructions() == "bfloat16"):
            return network((images - mean) / std)[-1].float().mean((2, 3))  # type: ignore[no-any-return]

    key = f"probe {pretrained.file} {Path(pretrained.file).stat().st_mtime_ns} {token_stride} {max_stride}"
    return FeatureCache(pack, [View()], FrozenEncoder(pooled, key, None, 1, cache_dir)).whole(0)


def probe(
    pack: Pack, name: str, token_stride: int | None, weights: Path | None, cache_dir: Path, max_stride: int
) -> float:
    """The mean cross-validated R² of a linear model."""
    features = pretrained_features(pack, name, token_stride, weights, cache_dir, max_stride)
    shares = explained_shares(features, as_columns([sample.target for sample in pack.samples]))
    return float(np.nan_to_num(shares).mean()) if len(shares) else 0.0
