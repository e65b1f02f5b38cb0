"""The one prediction path: resize, run the network in batches, and map its outputs back to the original."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from cv_pipeline.arrays import Floats
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.images import Pixels, UnreadableImage
from cv_pipeline.inference.backends import Backend, split_outputs
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.frames import ImageFile, Moment, Source, read_frame
from cv_pipeline.inference.tiling import tile_batches
from cv_pipeline.parallel import chunks, parallel_map
from cv_pipeline.resizing import PAD_GREY, Placement, Resize, padded
from cv_pipeline.targets import Outputs, Target, Threshold

_MOST_BATCHES_PER_TURN = 8
_MOST_HELD_PIXELS = 2**25


class Result(NamedTuple):
    prediction: Target
    file: ImageFile | None
    picture: Image.Image | None
    """The frame's own pixels, where they were asked for."""
    moment: Moment | None = None


class Streamer(Protocol):
    """A `Predictor`, or something that works on its results."""

    card: ModelCard

    def at_threshold(self, threshold: Threshold) -> "Streamer": ...

    def stream(
        self, sources: Iterable[Source], *, with_pictures: bool = False
    ) -> Iterator[Result | UnreadableImage]: ...


class _Input(NamedTuple):
    pixels: Pixels
    placement: Placement
    resize: Resize
    file: ImageFile | None = None
    picture: Image.Image | None = None
    moment: Moment | None = None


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

    def _input(self, picture: Image.Image) -> _Input:
        resize = self.card.resize_for(picture.size)
        return _Input(resize.image(picture), resize.place(picture.size), resize)

    def _by_tiles(self, one: _Input) -> Target:
        card, side, join = self.card, one.resize.width, TASKS[self.card.task].join_tiles
        assert join is not None

        def run(tiles: Pixels) -> Outputs:
            # Square tiles lie in the corner of an input that is not square.
            inputs = np.stack([padded(tile, card.resize.height, card.resize.width, PAD_GREY) for tile in tiles])
            outputs = self.backend(inputs, card.decoding)
            return {name: array[..., :side, :side] if name == "logits" else array for name, array in outputs.items()}

        batches = map(run, tile_batches(one.pixels, one.resize, self.batch_size))
        return join(chain.from_iterable(map(split_outputs, batches)), one.placement, one.resize, card.decoding)

    def _run(self, inputs: list[_Input]) -> Iterator[Target]:
        """Lazily, because a batch of full-size masks may not fit in memory."""
        card, whole = self.card, [one.pixels for one in inputs if not one.resize.tiled]
        outputs = iter(split_outputs(self.backend(np.stack(whole), card.decoding)) if whole else ())
        for one in inputs:
            if one.resize.tiled:
                yield self._by_tiles(one)
            else:
                yield card.kind.from_outputs(next(outputs), one.placement, card.decoding)

    def on_pack(self, pack: Pack, rows: Iterable[int] | None = None) -> Iterator[Target]:
        """Predictions for a pack's rows, before any threshold."""
        images, resize = pack.images(), pack.resize

        def load(row: int) -> _Input:
            sample = pack.samples[row]
            if self.card.resize_for(sample.header.size) != self.card.resize:
                return self._input(sample.read(pack.root))
            return _Input(
                pack.picture(images, row) if resize.tiled else images[row], resize.place(sample.header.size), resize
            )

        for batch in chunks(range(len(pack)) if rows is None else rows, self.batch_size):
            yield from self._run(list(map(load, batch)))

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        """For each source in turn: what reaches its threshold, or why it could not be read.

        The first result comes after one batch, and only a few batches are ever read ahead.
        """

        rendering = self.card.rendering

        def load(source: Source) -> _Input | UnreadableImage:
            try:
                picture, file, moment = read_frame(source, rendering)
            except UnreadableImage as error:
                return error
            return self._input(picture)._replace(file=file, picture=picture if with_pictures else None, moment=moment)

        thresholds = self.thresholds
        if self.card.resize.tiled:
            # Such images are too large to hold several of.
            turns = chunks(map(load, sources), 1)
        else:
            turns = self._turns(parallel_map(load, sources, 1 if with_pictures else 4))
        for turn in turns:
            for batch in chunks(turn, self.batch_size):
                found = self._run([one for one in batch if isinstance(one, _Input)])
                for one in batch:
                    yield Result(next(found).confident(thresholds), *one[3:]) if isinstance(one, _Input) else one

    def _turns(self, inputs: Iterable[_Input | UnreadableImage]) -> Iterator[list[_Input | UnreadableImage]]:
        """On a CPU, decoding and the network take turns: its threads all wait for one that has to share its core."""
        turn, held, batches = [], 0, 1
        for one in inputs:
            turn.append(one)
            held += one.picture.width * one.picture.height if isinstance(one, _Input) and one.picture else 0
            if len(turn) == batches * self.batch_size or held >= _MOST_HELD_PIXELS:
                yield turn
                turn, held, batches = [], 0, min(2 * batches, _MOST_BATCHES_PER_TURN if self.backend.on_cpu else 1)
        yield turn
