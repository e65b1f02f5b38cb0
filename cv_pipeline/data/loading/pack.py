"""The pack: one split's images, decoded and resized once, in a memory-mapped file."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from cv_pipeline.arrays import Integers
from cv_pipeline.data.cache import cached, fingerprint
from cv_pipeline.images import Pixels, UnreadableImage, read_image
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Problem, Sample
from cv_pipeline.resizing import Resize
from cv_pipeline.targets import VOID, Mask

MOST_WINDOW_CROPS = 4
"""A window's side is at most this many crops. A ragged pack ends in as many spare pixels, for its last line."""
_PIXELS_PER_IMAGE = 640**2
"""An epoch of windows takes no more from an image, so that validation comes as often as with whole images."""


@dataclass(frozen=True)
class Pack:
    """Row `i` of each array belongs to `samples[i]`."""

    folder: Path
    resize: Resize
    samples: list[Sample]
    problems: list[Problem]
    """The files that could not be decoded, and have no row."""
    root: Path
    """Of the samples' files."""

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def extents(self) -> Integers:
        """(N, 2) the width and height that each picture covers."""
        return _extents(self.samples, self.resize)

    @cached_property
    def parts(self) -> Integers:
        """(N,) as in `Batch`. Where all are related, as with a fixed camera, each is on its own."""
        numbers: dict[str, int] = {}
        found = np.array([numbers.setdefault(sample.tie, len(numbers)) for sample in self.samples], np.int64)
        return found if 2 * np.bincount(found, minlength=1).max() <= len(found) else np.arange(len(found))

    @cached_property
    def offsets(self) -> Integers:
        """(N + 1,) the pixel at which each picture starts in a ragged pack."""
        return np.append(0, self.extents.prod(1).cumsum())

    @property
    def inputs_per_epoch(self) -> int:
        """Images or, in a ragged pack, the windows that an epoch draws."""
        if not self.resize.tiled:
            return len(self)
        return int(np.maximum(1, self.extents.prod(1).clip(max=_PIXELS_PER_IMAGE) / self.resize.width**2).sum())

    def images(self) -> Pixels:
        """(N, height, width, 3), mapped and not read. For tiles the pack is ragged, and this is (pixels, 3)."""
        return self._map("images", 3)

    def masks(self) -> Pixels:
        """The same without the last axis, where the targets are masks."""
        return self._map("masks")

    def picture(self, array: Pixels, row: int) -> Pixels:
        """One row of `images()` or `masks()`, without padding."""
        width, height = self.extents[row]
        if not self.resize.tiled:
            return np.asarray(array[row, :height, :width])
        return array[self.offsets[row] : self.offsets[row + 1]].reshape(height, width, *array.shape[1:])

    def _map(self, name: str, *channels: int) -> Pixels:
        shape = (-1,) if self.resize.tiled else (len(self), self.resize.height, self.resize.width)
        content = np.memmap(self.folder / name, np.uint8, "r") if self.samples else np.zeros(0, np.uint8)
        return np.asarray(content).reshape(*shape, *channels)


def _extents(samples: Sequence[Sample], resize: Resize) -> Integers:
    return np.array([resize.place(sample.header.size).resized for sample in samples], np.int64).reshape(-1, 2)


def open_pack(root: Path, samples: Sequence[Sample], resize: Resize, cache_dir: Path, *, exact: bool = True) -> Pack:
    """Build the pack unless the cache has it. Without `exact`, large JPEGs are decoded at a fraction of their size.

    It is found by its content, so files that were only moved, copied or touched need no new one.
    """
    masks = [one.target.origin.content for one in samples if isinstance(one.target, Mask) and one.target.origin]
    images, rendering = [(one.header.digest, one.window) for one in samples], samples[0].rendering if samples else None
    areas = _extents(samples, resize).prod(1) if resize.tiled else np.full(len(samples), resize.height * resize.width)
    build = partial(_build, root=root, samples=samples, resize=resize, exact=exact, with_masks=bool(masks))
    key = fingerprint([], resize, exact, images, masks, rendering)
    folder = cached(cache_dir, "packs", key, build, int(areas.sum()) * (3 + bool(masks)))
    failed = dict(json.loads((folder / "failed.json").read_bytes()))
    problems = [Problem("unreadable", samples[row].name, reason, loses_image=True) for row, reason in failed.items()]
    return Pack(folder, resize, [sample for row, sample in enumerate(samples) if row not in failed], problems, root)


def _build(
    folder: Path, root: Path, samples: Sequence[Sample], resize: Resize, *, exact: bool, with_masks: bool
) -> None:
    # An image's crops come one after the other.
    whole_image = lru_cache(maxsize=16)(read_image)

    def decode(sample: Sample) -> list[Pixels] | str:
        try:
            if sample.window:
                picture = whole_image(root / sample.file, None, sample.rendering).crop(sample.window)
            else:
                picture = sample.read(
                    root,
                    None if exact else 2 * max(resize.height, resize.width, *resize.place(sample.header.size).resized),
                )
            masks = (
                [resize.mask(sample.target.pixels(), VOID)] if with_masks and isinstance(sample.target, Mask) else []
            )
        except UnreadableImage as error:
            return error.reason
        return [resize.image(picture, sample.header.size), *masks]

    failed = []
    with ExitStack() as stack:
        outputs = [stack.enter_context((folder / name).open("wb")) for name in ("images", "masks")[: 1 + with_masks]]
        for row, planes in enumerate(map_with_progress(decode, samples, "Packing", 1 if resize.tiled else 8)):
            if isinstance(planes, str):
                failed.append((row, planes))
            else:
                for output, plane in zip(outputs, planes, strict=True):
                    output.write(plane.data)
        for output, channels in zip(outputs, (3, 1), strict=False):
            output.write(bytes(resize.tiled * MOST_WINDOW_CROPS * resize.width * channels))
    (folder / "failed.json").write_text(json.dumps(failed))
