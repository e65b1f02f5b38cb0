"""`model.safetensors`: weights with their card. Loading it runs no code from the file and needs no network."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cv_pipeline.errors import InputError
from cv_pipeline.files import replacing
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.encoders import BUILT_IN
from cv_pipeline.nets.network import Network, OwnNetwork
from cv_pipeline.nets.pretrained import timm_architecture
from cv_pipeline.nets.registry import NETWORKS
from cv_pipeline.nets.spec import OWN


def build_network(card: ModelCard, *, encoder_weights: str | None = None, own: OwnNetwork | None = None) -> Network:
    size = card.resize.height, card.resize.width
    network = NETWORKS[card.task](card.architecture, len(card.classes), size, encoder_weights=encoder_weights, own=own)
    network.decoding = card.decoding
    # Channels-last makes convolutions faster on CPUs and GPUs alike.
    return network.to(memory_format=torch.channels_last)


def save_model(path: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in weights.items()
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, card.to_metadata()))


def read_weights(path: Path) -> dict[str, Tensor]:
    return safetensors.torch.load_file(path)


def check_buildable(path: Path, card: ModelCard, own: OwnNetwork | None) -> None:
    encoder = card.architecture.encoder
    if encoder == OWN and own is None:
        raise InputError(
            f"{path} holds a network of your own. Name it again, with the same model= as in training, "
            "or network= in Python."
        )
    if encoder != OWN and own is not None:
        raise InputError(f"{path} holds a built-in network. Leave out model.network.")
    if encoder not in (OWN, *BUILT_IN):
        timm_architecture(encoder)


def load_network(path: Path, card: ModelCard, own: OwnNetwork | None = None) -> Network:
    check_buildable(path, card, own)
    # The random weights that are about to be replaced should not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        network = build_network(card, own=own)
    try:
        network.load_state_dict(read_weights(path))
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit the network: {' '.join(str(error).split())[:240]}"
        ) from None
    return network.eval()


def start_from(network: Network, card: ModelCard, path: Path, source: ModelCard) -> None:
    """Copy a model file's weights into a new network. The classes that both have, by name, keep what was learnt."""
    weights = network.state_dict()
    shared = [name for name in card.classes if name in source.classes] if card.task == source.task else []
    ours, theirs = ([classes.index(name) for name in shared] for classes in (card.classes, source.classes))
    for name, tensor in read_weights(path).items():
        if name.startswith("head.classes."):
            if shared:
                weights[name][ours] = tensor[theirs]
        elif name in weights and weights[name].shape == tensor.shape:
            weights[name].copy_(tensor)
