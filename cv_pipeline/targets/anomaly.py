"""Whether an image is unlike the good ones, and where."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from PIL import Image

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.drawing import HEAT_PALETTE, class_colour, outline_region, tag
from cv_pipeline.images import Pixels, opened
from cv_pipeline.resizing import Placement
from cv_pipeline.targets.base import RecordContext, read_verdict
from cv_pipeline.targets.decoding import Decoding
from cv_pipeline.targets.mask import VOID, Mask
from cv_pipeline.targets.mask_decoding import Logits, cut

CLASSES = ("good", "anomaly")
LABELLED_COLOUR, FOUND_COLOUR = (60, 230, 255), (150, 255, 40)
_KEPT_SIDE = 256


def _filled(size: tuple[int, int], value: int) -> Pixels:
    return np.full(size[::-1], value, np.uint8)


@dataclass(frozen=True, eq=False)
class Anomaly(Mask):
    """A mask of `CLASSES`. A label counts as one image, and a prediction's `odds` are its heat map."""

    is_bad: bool = False
    kinds: tuple[str, ...] = ()
    """Of a label's defects."""
    checksum: int | None = None
    """Of the mask that shows where they are, if there is one."""

    unit = "images"
    csv_columns = ("anomalous_pixels",)

    @classmethod
    def labelled(cls, size: tuple[int, int], kinds: Sequence[str], mask: Mask | None = None) -> Self:
        """With no `kinds` it is good. A bad one with no `mask` is void all over."""
        is_bad = bool(kinds)
        label = cls(partial(_filled, size, VOID * is_bad), size, {int(is_bad): 1}, is_bad=is_bad, kinds=tuple(kinds))
        return replace(label, pixels=mask.pixels, checksum=mask.digest()) if mask and is_bad else label

    def digest(self) -> int:
        return zlib.crc32(ascii((self.kinds, self.checksum)).encode())

    def renumbered(self, new_index: Integers, num_classes: int) -> Self:
        return self

    def object_sizes(self) -> tuple[Integers, Floats]:
        labels, sizes = super().object_sizes() if self.checksum is not None else (np.zeros(0, np.int64), np.zeros(0))
        return labels[labels == 1], sizes[labels == 1]

    def defects(self, classes: Sequence[str], good: int | None) -> Sequence[str]:
        return self.kinds

    def text(self, classes: Sequence[str]) -> str:
        return ", ".join(self.kinds) or CLASSES[self.is_bad]

    def heat(self, size: tuple[int, int] | None = None) -> Image.Image:
        """The `odds`, at the original's size unless another is given."""
        assert self.odds is not None
        return Image.fromarray(self.odds).resize(size or self.size, Image.Resampling.BILINEAR)

    def _found(self, threshold: float) -> Pixels:
        return cut(np.asarray(self.heat()), 1, threshold)

    def confident(self, thresholds: Floats) -> Self:
        if self.peak is None or not np.isfinite(threshold := float(thresholds[1])):
            return self
        pixels = self.pixels if self.odds is None else partial(self._found, threshold)
        return replace(self, pixels=pixels, is_bad=self.peak >= threshold)

    def enlarged(self, size: tuple[int, int]) -> Self:
        """Other tools give their maps at the size of their input."""
        return replace(self, pixels=partial(self._turned, 1, size), size=size)

    def compact(self) -> Self:
        if self.odds is None:
            return self
        (small := Image.fromarray(self.odds)).thumbnail((_KEPT_SIDE, _KEPT_SIDE), Image.Resampling.BOX)
        return replace(self, pixels=super().compact().pixels, odds=np.asarray(small), logits=None)

    def draw(self, picture: Image.Image, classes: Sequence[str], scale: float = 1.0) -> None:
        if self.odds is not None:
            (heat := self.heat(picture.size)).putpalette(HEAT_PALETTE)
            picture.paste(Image.blend(picture, heat.convert("RGB"), 0.4))
        outline_region(picture, region := self.pixels() == 1, LABELLED_COLOUR if self.peak is None else FOUND_COLOUR)
        if self.peak is None:
            # At the bottom, where it would hide a defect at the top.
            top = picture.height * bool(region[: len(region) // 4].any())
            tag(picture, self.text(classes), (0, top), class_colour(self.is_bad))

    @classmethod
    def from_bands(cls, bands: Iterable[Logits], placement: Placement, decoding: Decoding) -> Self:
        return super().from_bands(bands, placement, decoding).confident(np.full(2, decoding.positive_threshold))

    def csv_rows(self, classes: Sequence[str]) -> list[tuple[str | float, ...]]:
        return [(self.counts().get(1, 0),)]

    def planes(self) -> dict[str, Image.Image]:
        (heat := self.heat()).putpalette(HEAT_PALETTE)
        return {**super().planes(), "heat_map": heat}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context: RecordContext) -> Self:
        score, fails = read_verdict(record)
        found = super().from_record(record, context) if "mask" in record else cls.of(np.zeros((1, 1), np.uint8))
        if "heat_map" in record:
            with opened(context.folder / record["heat_map"]) as image:
                if image.mode not in ("L", "P"):
                    raise ValueError(f"{record['heat_map']} must have one channel of 8 bits")
                found = replace(found, odds=np.asarray(image))
        return replace(found, peak=score, is_bad=fails)
