"""Polygons and run-length regions, which become a mask once their image is known."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.errors import InputError
from cv_pipeline.images import Header, Pixels
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets.base import Complain
from cv_pipeline.targets.mask import VOID, Mask, Origin

Shape = Sequence[Any] | Mapping[str, Any]
"""A list of (N, 2) polygons, or a COCO run-length encoding."""

BACKGROUND_NAMES = ("background", "_background_", "__background__")


def with_background(classes: Sequence[str]) -> list[str]:
    """Class 0 is all that no region covers."""
    background = next((name for name in classes if name.lower() in BACKGROUND_NAMES), "background")
    return [background, *(name for name in classes if name != background)]


def box_outline(corners: Iterable[float]) -> Floats:
    x0, y0, x1, y1 = corners
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64)


@dataclass(frozen=True, eq=False)
class Regions:
    regions: Sequence[tuple[int, Shape]]
    """Classes with their shapes. Class -1 is void."""
    frame: tuple[int, int] | None
    """The (width, height) that the label file claims. (1, 1) means fractions of the image."""
    file: Path

    def renumbered(self, new_index: Integers, num_classes: int) -> "Regions":
        return replace(
            self, regions=[(int(new_index[label]) if label >= 0 else label, shape) for label, shape in self.regions]
        )

    def fitted(self, header: Header, complain: Complain) -> Mask | None:
        encoded = next((shape["size"] for _, shape in self.regions if isinstance(shape, Mapping)), None)
        size = (
            (encoded[1], encoded[0]) if encoded else self.frame if self.frame and self.frame != (1, 1) else header.size
        )
        if not encoded and not (header.fits_only_unturned(size) or header.has_shape_of(size)):
            complain(
                "size_mismatch", f"the labels say {size[0]}×{size[1]}; the outlines are taken as the image's pixels"
            )
            size = header.size
        checksum = 0
        for label, shape in self.regions:
            parts = [repr(shape).encode()] if isinstance(shape, Mapping) else [polygon.tobytes() for polygon in shape]
            checksum = zlib.crc32(b"".join([b"%d" % label, *parts]), checksum)
        return Mask(partial(self._paint, size), size, origin=Origin(self.file, f"{checksum} {size}")).fitted(
            header, complain
        )

    def _paint(self, size: tuple[int, int]) -> Pixels:
        """As COCO draws them. Large regions go first, so that a small one on top of another stays visible."""
        scale = size if self.frame == (1, 1) else (1, 1)
        pixels = np.zeros(size[::-1], np.uint8)
        try:
            codes = [
                run_lengths.compressed(shape)
                if isinstance(shape, Mapping)
                else run_lengths.of_polygons([one * scale for one in shape], size)
                for _, shape in self.regions
            ]
            for (label, _), code in sorted(
                zip(self.regions, codes, strict=True), key=lambda pair: -run_lengths.area(pair[1])
            ):
                if code["size"] != [*pixels.shape]:
                    raise ValueError("the masks of one image differ in size")
                patch, left, top = run_lengths.decode(code)
                pixels[top : top + len(patch), left : left + patch.shape[1]][patch] = VOID if label < 0 else label
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(f"A region in {self.file} cannot be drawn ({error}). Export the file again.") from None
        return pixels
