"""`model.safetensors`: weights with their card. Loading it runs no code from the file and needs no network."""

from collections.abc import Mapping
from inspect import signature
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cv_pipeline.errors import InputError, some
from cv_pipeline.files import replacing
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets import architectures, encoders
from cv_pipeline.nets.network import Network, OwnCode
from cv_pipeline.nets.pretrained import timm_architecture
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.nets.spec import OWN


def _network_class(card: ModelCard, own: OwnCode) -> type[Network]:
    name = card.architecture.name
    if own.architecture is None and name not in architectures.BUILT_IN:
        raise InputError(f"The model's architecture is {name}, which this cv-pipeline lacks. Upgrade cv-pipeline.")
    found = own.architecture or architectures.architecture_class(name)
    if found.task != card.task:
        raise InputError(f"{found.__name__} is for {found.task}, not {card.task}. Choose another model=.")
    if unknown := [name for name in found.field_names if name not in card.decoding.fields]:
        raise InputError(f"{found.__name__} predicts each object's {some(unknown)}. Name that in data.fields.")
    try:
        signature(found.build_head).bind(*[None] * 4, **card.architecture.options)
    except TypeError as error:
        raise InputError(f"model.options does not suit {found.__name__}: {error}.") from None
    return found


def build_network(card: ModelCard, own: OwnCode, encoder_weights: str | None = None) -> Network:
    """`encoder_weights` is a local file of a timm model's."""
    for name in {card.architecture.encoder, card.architecture.stem} - {None, OWN, *encoders.BUILT_IN}:
        # Other names would let a model file make timm fetch something.
        timm_architecture(str(name))
    size = card.resize.height, card.resize.width
    network = _network_class(card, own)(
        card.architecture, len(card.classes), size, encoder_weights=encoder_weights, own=own.encoder
    )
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


def check_own_code(path: Path, card: ModelCard, own: OwnCode) -> None:
    """The parts that the card calls the user's own must be given, and no others."""
    parts = (
        ("network", card.architecture.encoder, own.encoder),
        ("architecture", card.architecture.name, own.architecture),
    )
    for key, name, code in parts:
        if name == OWN and code is None:
            raise InputError(
                f"{path} holds a network of your own. Name it again, with the same model= as in training, "
                "or network= in Python."
            )
        if name != OWN and code is not None:
            raise InputError(f"{path} holds a built-in network. Leave out model.{key}.")


def load_network(path: Path, card: ModelCard, own: OwnCode) -> Network:
    check_own_code(path, card, own)
    with borrowed_generator():
        network = build_network(card, own)
    try:
        network.load_state_dict(read_weights(path))
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit the network: {' '.join(str(error).split())[:240]}"
        ) from None
    return network.eval()
