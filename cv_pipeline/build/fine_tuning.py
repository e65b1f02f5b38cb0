"""Starting a new network from a model file's weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.model_file import build_network, read_weights
from cv_pipeline.nets.network import Network, OwnCode, lies_in
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.nets.vit_encoder import ViTEncoder

_POSITIONS = "encoder.body.pos_embed"


def _class_axes(network: Network, card: ModelCard, own: OwnCode) -> dict[str, list[int]]:
    """The tensors that belong to particular classes, each with the axes that run over them."""
    weights = network.state_dict()
    axes = {name: [0] for name, tensor in weights.items() if tensor.ndim and lies_in(name, network.class_layers)}
    if axes:
        return axes
    if network.class_layers:
        raise InputError(
            f"The network's class_layers must list its own layers' names, and {network.class_layers[0]} is none."
        )
    # A user's module that names no such layers shows them by growing with the number of classes.
    try:
        with borrowed_generator():
            grown = build_network(replace(card, classes=[*card.classes, ""]), own).state_dict()
    except InputError:
        raise InputError(
            "The classes are not those of the model, and its network takes no num_classes. "
            "Name the layers that have a row for each class in its attribute class_layers."
        ) from None
    shapes = {name: zip(weights[name].shape, grown[name].shape, strict=True) for name in weights.keys() & grown.keys()}
    axes = {name: [axis for axis, (old, new) in enumerate(sides) if old != new] for name, sides in shapes.items()}
    return {name: found for name, found in axes.items() if found}


def _copy_points(ours: torch.Tensor, names: Sequence[str], theirs: torch.Tensor, their_names: Sequence[str]) -> None:
    for name in set(names).intersection(their_names):
        ours.chunk(len(names))[names.index(name)].copy_(theirs.chunk(len(their_names))[their_names.index(name)])


def start_from(network: Network, card: ModelCard, own: OwnCode, path: Path, source: ModelCard) -> None:
    """Copy in the layers that fit. The classes and points that both models have, by name, keep what was learnt."""
    weights, is_same = network.state_dict(), (card.task, card.classes) == (source.task, source.classes)
    axes = {} if is_same else _class_axes(network, card, own)
    shared = [name for name in card.classes if name in source.classes] if card.task == source.task else []
    stored = read_weights(path)
    if isinstance(network.encoder, ViTEncoder):
        stored[_POSITIONS] = network.encoder.resampled_positions(
            stored[_POSITIONS], build_network(source, own).encoder.grid
        )
    point_layers = [f"head.{layer}" for layer in getattr(network.head, "point_layers", ())]
    for name in [name for name in stored if lies_in(name, point_layers)]:
        _copy_points(weights[name], card.decoding.points, stored.pop(name), source.decoding.points)
    for name, theirs in stored.items():
        if (ours := weights.get(name)) is None or ours.ndim != theirs.ndim:
            continue
        sides, along = list(zip(ours.shape, theirs.shape, strict=True)), axes.get(name, [])
        counts = len(card.classes), len(source.classes)
        if not all(pair == counts if axis in along else pair[0] == pair[1] for axis, pair in enumerate(sides)):
            continue
        if not along:
            ours.copy_(theirs)
        elif shared:
            ours[_rows(ours, along, card.classes, shared)] = theirs[_rows(theirs, along, source.classes, shared)]


def _rows(tensor: torch.Tensor, axes: list[int], classes: list[str], names: list[str]) -> tuple[torch.Tensor, ...]:
    """An index that picks the classes with these `names` along each of `axes`."""
    chosen = torch.tensor([classes.index(name) for name in names])
    ranges = [chosen if axis in axes else torch.arange(side) for axis, side in enumerate(tensor.shape)]
    return torch.meshgrid(*ranges, indexing="ij")
