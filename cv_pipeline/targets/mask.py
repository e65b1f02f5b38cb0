"""A class for each pixel."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from PIL import Image

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.drawing import class_colour
from cv_pipeline.images import Header, Pixels, opened, turn_upright
from cv_pipeline.ops.components import Components
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import Complain, Outputs, RecordContext, Target
from cv_pipeline.targets.decoding import Decoding
from cv_pipeline.targets.mask_decoding import Logits, Peak, cut, enlarge

VOID = 255
"""Marks pixels that are neither learnt nor scored. It also limits a mask to 255 classes."""

_PALETTE = [level for index in range(VOID) for level in class_colour(index)] + [0, 0, 0]
_SPECK_PIXELS = 12


class Origin(NamedTuple):
    """Identifies a mask's pixels without reading them."""

    file: Path
    content: str
    """Changes with the file's bytes and with how its values are read."""


@dataclass(frozen=True, eq=False)
class Mask(Target):
    """Pixels are read when asked for, since a data set's masks need not fit in memory."""

    pixels: Callable[[], Pixels]
    """Gives (height, width) class indices."""
    size: tuple[int, int]
    known_counts: Mapping[int, int] | None = None
    origin: Origin | None = None
    logits: Logits | None = None
    """(classes, h, w) over the same picture at a lower resolution, in a model's prediction."""
    odds: Pixels | None = None
    """(height, width) of the positive class, in a two-class model's prediction."""
    peak: float | None = None
    """The defect score, in the prediction of a model that gives verdicts."""

    unit = "pixels"
    csv_columns: ClassVar[tuple[str, ...]] = ("label", "pixels")

    @classmethod
    def of(cls, pixels: Pixels, logits: Logits | None = None) -> Self:
        return cls(partial(np.asarray, pixels), (pixels.shape[1], pixels.shape[0]), logits=logits)

    def counts(self) -> dict[int, int]:
        if self.known_counts is not None:
            return dict(self.known_counts)
        return {index: count for index, count in enumerate(Image.fromarray(self.pixels()).histogram()[:VOID]) if count}

    def digest(self) -> int:
        return zlib.crc32(self.origin.content.encode() if self.origin else self.pixels().tobytes())

    def contradicts(self, other: Any) -> bool:
        # A resized copy has other pixel counts.
        return bool(self.counts().keys() != other.counts().keys())

    def renumbered(self, new_index: Integers, num_classes: int) -> "Mask":
        table = np.full(256, VOID, np.uint8)
        table[: len(new_index)] = new_index % 256
        logits = None
        if self.logits is not None:
            logits = np.full((num_classes, *self.logits.shape[1:]), -np.inf, np.float32)
            logits[new_index] = self.logits
        counts: Counter[int] = Counter()
        for index, count in (self.known_counts or {}).items():
            counts.update({int(new_index[index]): count} if new_index[index] >= 0 else {})
        origin = self.origin and self.origin._replace(content=f"{self.origin.content} {zlib.crc32(table.tobytes())}")
        known = self.known_counts and counts
        return Mask(partial(self._looked_up, table), self.size, known, origin, logits, peak=self.peak)

    def _looked_up(self, table: Pixels) -> Pixels:
        return table[self.pixels()]

    def fitted(self, header: Header, complain: Complain) -> "Mask | None":
        if self.size == header.size:
            return self
        orientation = header.orientation if header.fits_only_unturned(self.size) else 1
        if orientation == 1:
            sizes = f"the mask is {self.size[0]}×{self.size[1]} but the image is {header.width}×{header.height}"
            if not header.has_shape_of(self.size):
                complain("size_mismatch", f"{sizes}; the image is left out")
                return None
            complain("size_mismatch", f"{sizes}; the mask is scaled to it")

        growth = header.width * header.height / (self.size[0] * self.size[1])
        counts = self.known_counts and {index: round(count * growth) for index, count in self.known_counts.items()}
        return replace(
            self, pixels=partial(self._turned, orientation, header.size), size=header.size, known_counts=counts
        )

    def _turned(self, orientation: int, size: tuple[int, int]) -> Pixels:
        return np.asarray(
            turn_upright(Image.fromarray(self.pixels()), orientation).resize(size, Image.Resampling.NEAREST)
        )

    def object_sizes(self) -> tuple[Integers, Floats]:
        """A connected region's size is 4 × area / outline: a square's side, or twice a stripe's width."""
        objects = Components.of(self.pixels())
        counted = (objects.labels != VOID) & (objects.areas >= _SPECK_PIXELS)
        return objects.labels[counted].astype(np.int64), (4 * objects.areas / objects.outlines)[counted]

    def compact(self) -> "Mask":
        packed, shape = zlib.compress(self.pixels().tobytes(), 1), self.size[::-1]
        return Mask(lambda: np.frombuffer(zlib.decompress(packed), np.uint8).reshape(shape), self.size, peak=self.peak)

    def defect_score(self, good: int | None) -> float | None:
        return self.peak

    def _coloured(self) -> Image.Image:
        image = Image.fromarray(self.pixels())
        image.putpalette(_PALETTE)
        return image

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        colours = self._coloured().resize(picture.size, Image.Resampling.NEAREST).convert("RGB")
        picture.paste(Image.blend(picture, colours, 0.5))

    @classmethod
    def from_outputs(cls, outputs: Outputs, placement: Placement, decoding: Decoding) -> Self:
        width, height = placement.resized
        logits = outputs["logits"][:, :height, :width]
        if placement.resized == placement.original and decoding.positive is None:
            (peak := Peak(decoding.good)).add(logits)
            return replace(cls.of(np.ascontiguousarray(outputs["mask"][:height, :width]), logits), peak=peak.score)
        return cls.from_bands([logits], placement, decoding)

    @classmethod
    def from_bands(cls, bands: Iterable[Logits], placement: Placement, decoding: Decoding) -> Self:
        """From the logits of the resized image, in bands of rows from top to bottom."""
        peak = Peak(decoding.good)
        pixels, sketch = enlarge(map(peak.add, bands), placement, decoding.positive)
        if decoding.positive is None:
            return replace(cls.of(pixels, sketch), peak=peak.score)
        classes = cut(pixels, decoding.positive, decoding.positive_threshold, decoding.min_area)
        return replace(cls.of(classes, sketch), odds=pixels, peak=peak.score)

    def to_record(self, classes: Sequence[str]) -> dict[str, Any]:
        return {}

    def planes(self) -> dict[str, Image.Image]:
        return {"mask": self._coloured()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        with opened(context.folder / record["mask"]) as image:
            values, count = np.asarray(image), len(context.index_of)
        if values.ndim != 2 or not 0 <= values.min() <= values.max() < count:
            raise ValueError(f"{record['mask']} must have one channel of class indices, 0 to {count - 1}")
        return cls.of(values.astype(np.uint8))

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return [(classes[index], count) for index, count in self.counts().items()]
