"""The frozen part of a network, as the feature cache sees it."""

import hashlib
from functools import partial

import torch
from torch import Tensor

from cv_pipeline.build.plan import Plan
from cv_pipeline.config.section import settled
from cv_pipeline.data.loading.features import FrozenEncoder
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.hardware import cpu_instructions
from cv_pipeline.nets.network import Network


@torch.no_grad()
def _encode(network: Network, in_bfloat16: bool, images: Tensor) -> Tensor:
    was_training, device = network.training, network.mean.device
    with torch.autocast("cpu", enabled=in_bfloat16):
        features = network.eval().frozen_features(images.to(device))
    network.train(was_training)
    return features


def frozen_encoder(plan: Plan, card: ModelCard, network: Network) -> FrozenEncoder | None:
    """None where nothing is to be cached."""
    if not (views := settled(plan.config.model.views)):
        return None
    in_bfloat16 = plan.config.trainer.precision == "auto" and cpu_instructions() == "bfloat16"
    architecture = card.architecture
    digest = hashlib.sha256(repr((architecture.mean, architecture.std, network.padded_size, in_bfloat16)).encode())
    for name, tensor in network.constant_weights().items():
        digest.update(name.encode())
        digest.update(tensor.detach().contiguous().numpy().data)
    height, width = network.padded_size
    return FrozenEncoder(
        encode=partial(_encode, network, in_bfloat16),
        key=f"{digest.hexdigest()} {type(network.encoder).__name__} {architecture.token_stride}",
        covered=(width, height) if card.kind.spatial else None,
        views=views,
        cache_dir=plan.options.cache_dir,
    )
