"""The one prediction path: resize, run the network in batches, and map its outputs back to the original."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.data.pack import Pack
from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels, Placement, UnreadableImage, read_image, to_8_bits, upright_rgb
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.tiling import JOIN_OF_KIND, tile_batches
from cv_pipeline.parallel import chunks, parallel_map
from cv_pipeline.targets import Outputs, Target, Threshold
from cv_pipeline.targets.base import Floats

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]

_BATCHES_PER_TURN = 32


class Backend(Protocol):
    batch_pixels: int
    """How many input pixels make a good batch."""
    on_cpu: bool

    def __call__(self, images: Pixels) -> Outputs:
        """(B, height, width, 3) uint8 RGB to the decoded outputs."""


def split_outputs(outputs: Outputs) -> list[Outputs]:
    """Each image's rows of a batch's outputs."""
    return [dict(zip(outputs, rows, strict=True)) for rows in zip(*outputs.values(), strict=True)]


def picture_of(source: Source) -> Image.Image:
    if isinstance(source, Image.Image):
        return upright_rgb(source)
    if not isinstance(source, np.ndarray):
        return read_image(Path(source))
    if source.size == 0 or source.ndim < 2 or source.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be (height, width) or (height, width, 3) RGB, not {source.shape}.")
    pixels = source if source.dtype == np.uint8 else to_8_bits(source)
    return upright_rgb(Image.fromarray(pixels[..., 0] if source.shape[2:] == (1,) else pixels))


class Predictor:
    def __init__(self, card: ModelCard, backend: Backend) -> None:
        self.card, self.backend = card, backend
        # Masks come with a plane of logits for each class.
        cost = card.resize.height * card.resize.width * max(1, len(card.classes) // 32 if card.kind.spatial else 1)
        self.batch_size = max(1, backend.batch_pixels // cost)

    def at_threshold(self, threshold: Threshold) -> "Predictor":
        return Predictor(replace(self.card, decoding=self.card.decoding.at_threshold(threshold)), self.backend)

    @property
    def thresholds(self) -> Floats:
        return self.card.decoding.class_thresholds(len(self.card.classes))

    def confident(self, sources: Iterable[Source]) -> Iterator[Target | UnreadableImage]:
        """As `on_sources`, but only what reaches its threshold."""
        thresholds = self.thresholds
        return (
            one if isinstance(one, UnreadableImage) else one.confident(thresholds) for one in self.on_sources(sources)
        )

    def _run(self, images: list[Pixels], placements: list[Placement]) -> Iterator[Target]:
        """Lazily, because a batch of full-size masks may not fit in memory."""
        card = self.card
        if not card.resize.tiled:
            for outputs, placement in zip(split_outputs(self.backend(np.stack(images))), placements, strict=True):
                yield card.kind.from_outputs(outputs, placement, card.decoding)
            return
        for pixels, placement in zip(images, placements, strict=True):
            batches = map(self.backend, tile_batches(pixels, card.resize, self.batch_size))
            tiles = chain.from_iterable(map(split_outputs, batches))
            yield JOIN_OF_KIND[card.kind](tiles, placement, card.resize, card.decoding)

    def on_pack(self, pack: Pack, rows: Iterable[int] | None = None) -> Iterator[Target]:
        """Predictions for a pack's rows, before any threshold."""
        images = pack.images()
        for batch in chunks(range(len(pack)) if rows is None else rows, self.batch_size):
            placements = [pack.resize.place(pack.samples[row].header.size) for row in batch]
            yield from self._run(
                [pack.picture(images, row) if pack.resize.tiled else images[row] for row in batch], placements
            )

    def on_sources(self, sources: Iterable[Source]) -> Iterator[Target | UnreadableImage]:
        """A prediction for each source before any threshold, or why it could not be read."""

        def load(source: Source) -> tuple[Pixels, Placement] | UnreadableImage:
            try:
                picture = picture_of(source)
            except UnreadableImage as error:
                return error
            return self.card.resize.image(picture), self.card.resize.place(picture.size)

        if self.card.resize.tiled:
            # Such images are too large to hold several of.
            batches = chunks(map(load, sources), 1)
        elif self.backend.on_cpu:
            # In turns, because a network's threads all wait for the one that has to share its core with decoding.
            turns = chunks(sources, _BATCHES_PER_TURN * self.batch_size)
            batches = chunks(chain.from_iterable(list(parallel_map(load, turn, 4)) for turn in turns), self.batch_size)
        else:
            batches = chunks(parallel_map(load, sources), self.batch_size)
        for batch in batches:
            loaded = [one for one in batch if not isinstance(one, UnreadableImage)]
            found = self._run([pixels for pixels, _ in loaded], [place for _, place in loaded])
            yield from (one if isinstance(one, UnreadableImage) else next(found) for one in batch)
