"""Pictures of what a network computes: each stage's feature maps, and class activation maps."""

import numpy as np
import torch
from PIL import Image, ImageOps

from cv_pipeline.images import Pixels, UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.nets.cam import class_activation_maps, most_varied_channels
from cv_pipeline.nets.network import Network
from cv_pipeline.report.galleries import Card
from cv_pipeline.report.pictures import SMALL, embedded
from cv_pipeline.report.wording import named
from cv_pipeline.scoring.evaluation import Evaluation

_CHANNELS, _MAP_SIDE = 6, 150
_RIGHT, _WRONG = 8, 4


def _inputs(evaluation: Evaluation, card: ModelCard, images: list[int]) -> dict[int, Pixels]:
    """The network's (height, width, 3) input for each image that can still be read."""
    inputs = {}
    for image in images:
        try:
            inputs[image] = card.resize.central_input(evaluation.samples[image].read(evaluation.dataset.root))
        except UnreadableImage:
            continue
    return inputs


def _tensor(pixels: list[Pixels], network: Network) -> torch.Tensor:
    return torch.from_numpy(np.stack(pixels)).to(network.mean.device).permute(0, 3, 1, 2).float()


def _coloured(levels: torch.Tensor, size: tuple[int, int], method: Image.Resampling) -> Image.Image:
    """From (h, w) levels between 0 and 1."""
    enlarged = Image.fromarray((255 * levels.float().nan_to_num()).byte().cpu().numpy()).resize(size, method)
    return ImageOps.colorize(enlarged, black="#000004", mid="#bc3754", white="#fcff84")


def feature_maps(evaluation: Evaluation, card: ModelCard, network: Network) -> list[Card]:
    """A row for each stage, on the image with the most classes among the first few."""
    chosen = max(range(min(50, len(evaluation.samples))), key=lambda i: len(evaluation.samples[i].target.counts()))
    rows = []
    for pixels in _inputs(evaluation, card, [chosen]).values():
        picture = Image.fromarray(pixels)
        size = ImageOps.contain(picture, (_MAP_SIDE, _MAP_SIDE)).size
        for number, maps in enumerate(most_varied_channels(network, _tensor([pixels], network)[0], _CHANNELS), 1):
            levels = ((one - one.min()) / (one.max() - one.min() + 1e-12) for one in maps)
            views = [picture.resize(size), *(_coloured(one, size, Image.Resampling.NEAREST) for one in levels)]
            note = f"Stage {number}: {maps.shape[2]}×{maps.shape[1]}"
            rows.append(Card(list(map(embedded, views)), [note], []))
    return rows


def where_it_looked(evaluation: Evaluation, card: ModelCard, network: Network) -> list[Card]:
    """For a network that names the classes of whole images: some that are spread evenly, and the worst."""
    count = len(evaluation.samples)
    inputs = _inputs(evaluation, card, [*range(0, count, -(-count // _RIGHT)), *evaluation.worst(_WRONG)])
    if not inputs:
        return []
    cards = []
    strongest, heats = class_activation_maps(network, _tensor(list(inputs.values()), network))
    for (image, pixels), output, heat in zip(inputs.items(), strongest.tolist(), heats, strict=True):
        sample, picture = evaluation.samples[image], Image.fromarray(pixels).resize((SMALL, SMALL))
        lit = Image.blend(picture, _coloured(heat, picture.size, Image.Resampling.BILINEAR), 0.55)
        notes = [
            f"labelled: {sample.target.text(evaluation.scores.classes)}",
            f"evidence for {named(card.classes, output)}",
        ]
        cards.append(Card([embedded(picture), embedded(lit)], notes, [sample.name]))
    return cards
