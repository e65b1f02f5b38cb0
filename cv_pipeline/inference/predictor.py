"""The one prediction path: resize, run the network in batches, and map its outputs back to the original."""

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from PIL import Image

from cv_pipeline.arrays import Floats
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.images import Pixels, UnreadableImage
from cv_pipeline.inference.backends import Backend, split_outputs
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.frames import ImageFile, Moment, Source, Upload, read_frame
from cv_pipeline.inference.tiling import tile_batches
from cv_pipeline.parallel import parallel_map
from cv_pipeline.resizing import PAD_GREY, Placement, Resize, padded
from cv_pipeline.targets import Decoding, Outputs, Target, Threshold

_FEWEST_FOR_THREADS, _QUICK_BYTES = 2, 2**14
"""An upload of fewer bytes is decoded sooner than a thread starts."""
_MOST_HELD_PIXELS = 2**23
"""Of the originals that one batch carries along."""


class Result(NamedTuple):
    prediction: Target
    file: ImageFile | None
    picture: Image.Image | None
    """The frame's own pixels, where they were asked for."""
    moment: Moment | None
    size: tuple[int, int]
    """The frame's (width, height)."""
    defect_score: float | None = None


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


Loaded = _Input | UnreadableImage
Forward = Callable[[Pixels, Decoding], Outputs]
Item = TypeVar("Item")
Answer = TypeVar("Answer")


def _peeked(items: Iterable[Item], count: int) -> tuple[list[Item], Iterator[Item]]:
    """The first few, and all of them."""
    remaining = iter(items)
    first = list(islice(remaining, count))
    return first, chain(first, remaining)


class Predictor:
    def __init__(self, card: ModelCard, backend: Backend) -> None:
        self.card, self.backend = card, backend
        # Masks come with a plane of logits for each class.
        cost = card.resize.height * card.resize.width * max(1, len(card.classes) // 32 if card.kind.spatial else 1)
        self.batch_size = max(1, backend.batch_pixels // cost)

    def at_threshold(self, threshold: Threshold) -> "Predictor":
        return Predictor(replace(self.card, decoding=self.card.decoding.at_threshold(threshold)), self.backend)

    @cached_property
    def thresholds(self) -> Floats:
        return self.card.decoding.class_thresholds(len(self.card.classes))

    def _input(self, picture: Image.Image) -> _Input:
        resize = self.card.resize_for(picture.size)
        return _Input(resize.image(picture), resize.place(picture.size), resize)

    def _in_lanes(self, run: Callable[[Forward, Item], Answer], batches: Iterable[Item]) -> Iterator[Answer]:
        """Small networks run a third faster with a batch on each core than with all cores on each batch."""
        first, batches = _peeked(batches, 2)
        if len(first) < 2:
            return (run(self.backend, one) for one in batches)
        return parallel_map(partial(run, self.backend.in_lane), batches, 1, self.backend.lanes)

    def _by_tiles(self, one: _Input) -> Target:
        card, side, join = self.card, one.resize.width, TASKS[self.card.task].join_tiles
        assert join is not None

        def run(forward: Forward, tiles: Pixels) -> Outputs:
            # Square tiles lie in the corner of an input that is not square.
            inputs = np.stack([padded(tile, card.resize.height, card.resize.width, PAD_GREY) for tile in tiles])
            outputs = forward(inputs, card.decoding)
            return {name: array[..., :side, :side] if name == "logits" else array for name, array in outputs.items()}

        batches = self._in_lanes(run, tile_batches(one.pixels, one.resize, self.batch_size))
        return join(chain.from_iterable(map(split_outputs, batches)), one.placement, one.resize, card.decoding)

    def _batches(self, inputs: Iterable[Loaded], size: int) -> Iterator[list[Loaded]]:
        batch, held = [], 0
        for one in inputs:
            batch.append(one)
            held += one.picture.width * one.picture.height if isinstance(one, _Input) and one.picture else 0
            if len(batch) == size or held >= _MOST_HELD_PIXELS:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch

    def _run(self, inputs: Iterable[Loaded], batch_size: int) -> Iterator[Result | UnreadableImage]:
        """Before any threshold. Each is mapped back only when it is asked for, as full-size masks are large."""
        card = self.card

        def run(forward: Forward, batch: list[Loaded]) -> tuple[list[Loaded], Iterator[Outputs]]:
            whole = [one.pixels for one in batch if isinstance(one, _Input) and not one.resize.tiled]
            return batch, iter(split_outputs(forward(np.stack(whole), card.decoding)) if whole else ())

        # Images for tiles are too large to hold several of.
        done = (
            (run(self.backend, [one]) for one in inputs)
            if card.resize.tiled
            else self._in_lanes(run, self._batches(inputs, batch_size))
        )
        for batch, outputs in done:
            for one in batch:
                if isinstance(one, UnreadableImage):
                    yield one
                elif one.resize.tiled:
                    yield Result(self._by_tiles(one), *one[3:], one.placement.original)
                else:
                    yield Result(
                        card.kind.from_outputs(next(outputs), one.placement, card.decoding),
                        *one[3:],
                        one.placement.original,
                    )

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

        results = self._run(map(load, range(len(pack)) if rows is None else rows), self.batch_size)
        return (one.prediction for one in results if isinstance(one, Result))

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        """For each source in turn: what reaches its threshold, or why it could not be read.

        Decoding, the network and the caller's work overlap, and only a few batches are ever read ahead.
        """
        rendering = self.card.rendering

        def load(source: Source) -> _Input | UnreadableImage:
            try:
                picture, file, moment = read_frame(source, rendering)
            except UnreadableImage as error:
                return error.detached()
            return self._input(picture)._replace(file=file, picture=picture if with_pictures else None, moment=moment)

        batch_size = self.batch_size
        if isinstance(sources, Sized) and len(sources) > batch_size:
            # As many batches for each lane, so that none stands idle at the end.
            lanes = self.backend.lanes
            batch_size = math.ceil(len(sources) / (lanes * math.ceil(len(sources) / (lanes * batch_size))))
        first, sources = _peeked(sources, _FEWEST_FOR_THREADS)
        is_quick = all(isinstance(one, Upload) and len(one.content) < _QUICK_BYTES for one in first)
        # Sources that hold their pixels already may be large.
        chunk_size = 4 if all(isinstance(one, ImageFile) for one in first) and not with_pictures else 1
        is_serial = self.card.resize.tiled or len(first) < _FEWEST_FOR_THREADS or is_quick
        for one in self._run(map(load, sources) if is_serial else parallel_map(load, sources, chunk_size), batch_size):
            yield self.finished(one) if isinstance(one, Result) else one

    def finished(self, result: Result) -> Result:
        """From all that the network gave to what reaches the thresholds."""
        found, decoding = result.prediction, self.card.decoding
        score = None if decoding.fail_threshold is None else found.defect_score(decoding.good)
        return result._replace(prediction=found.confident(self.thresholds), defect_score=score)
