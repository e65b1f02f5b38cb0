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
        from hotcoco import mask

        width, height = size
        scale = size if self.frame == (1, 1) else (1, 1)
        pixels, encoded = np.zeros((height, width), np.uint8), list[tuple[int, Any]]()
        try:
            for label, shape in self.regions:
                if not isinstance(shape, Mapping):
                    # A wild corner would take for ever to trace.
                    polygons = [
                        np.nan_to_num(one * scale).clip(-max(size), 2 * max(size)).ravel().tolist() for one in shape
                    ]
                    encoded.append((label, mask.merge(mask.frPyObjects(polygons, height, width))))
                else:
                    encoded.append(
                        (
                            label,
                            shape if isinstance(shape["counts"], str) else mask.frPyObjects(dict(shape), height, width),
                        )
                    )
            for label, runs in sorted(encoded, key=lambda pair: -int(mask.area(pair[1]))):
                pixels[mask.decode(runs).view(bool)] = VOID if label < 0 else label
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(f"A region in {self.file} cannot be drawn ({error}). Export the file again.") from None
        return pixels
