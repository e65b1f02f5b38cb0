"""Objects' polygons and run-length regions as a label file has them. Once the image is known, they become a field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.arrays import Floats
from cv_pipeline.images import Header, turn_upright
from cv_pipeline.ops import run_lengths
from cv_pipeline.ops.boxes import corners
from cv_pipeline.ops.rotated_boxes import enclosing
from cv_pipeline.ops.run_lengths import Code
from cv_pipeline.targets.fields import Corners, Field, Move
from cv_pipeline.targets.object_masks import ObjectMasks

Part = Floats | Code
"""An (N, 2) polygon, or a run-length code."""


def _fitted_code(code: Code, header: Header, faults: list[str]) -> Code | None:
    try:
        code = run_lengths.compressed(code)
    except (ValueError, TypeError, KeyError) as error:
        faults.append(f"has a mask that cannot be read ({error})")
        return None
    if (size := (code["size"][1], code["size"][0])) == header.size:
        return code
    is_unturned = header.fits_only_unturned(size)
    if not is_unturned:
        faults.append(f"has a mask of {size[0]}×{size[1]} in an image of {header.width}×{header.height}")
        if not header.has_shape_of(size):
            return None
    patch, left, top = run_lengths.decode(code)
    (whole := Image.new("1", size)).paste(Image.fromarray(patch), (left, top))
    upright = turn_upright(whole, header.orientation if is_unturned else 1).resize(header.size)
    return run_lengths.encode(np.asarray(upright) > 0, 0, 0, header.size)


def _usable(parts: Sequence[Part], header: Header, faults: list[str]) -> tuple[list[Floats], list[Code]]:
    polygons = [part for part in parts if isinstance(part, np.ndarray)]
    is_proper = [len(one) >= 3 and bool(np.isfinite(one).all()) for one in polygons]
    faults += ["has a polygon of under three points"] * (not all(is_proper))
    codes = (_fitted_code(dict(part), header, faults) for part in parts if isinstance(part, Mapping))
    return [one for one, proper in zip(polygons, is_proper, strict=True) if proper], list(filter(None, codes))


def _pixel_corners(code: Code) -> Floats:
    """Of the first and last pixel in each row, which is all that an enclosing box can touch."""
    patch, left, top = run_lengths.decode(code)
    rows = np.flatnonzero(patch.any(1))
    sides = patch[rows].argmax(1), patch.shape[1] - patch[rows, ::-1].argmax(1)
    return np.vstack([np.column_stack([side + left, rows + top + step]) for side in sides for step in (0.0, 1.0)])


@dataclass(frozen=True, eq=False)
class Outlines(Field):
    """`values` are (N,) lists of parts."""

    as_masks: bool
    """Or else as rotated boxes."""

    @classmethod
    def of(cls, objects: Sequence[Sequence[Part]], *, as_masks: bool) -> Self:
        return cls(np.fromiter(objects, object, len(objects)), as_masks)

    def moved(self, move: Move) -> Self:
        """A run-length code has its own size, and is set against the image later."""
        moved = ([move(part) if isinstance(part, np.ndarray) else part for part in parts] for parts in self.values)
        return replace(self, values=np.fromiter(moved, object, len(self.values)))

    def drawn(
        self, header: Header, boxes: Floats, complain: Callable[[int, str], None]
    ) -> tuple[Field, NDArray[np.bool_]]:
        """Also which objects have no usable outline. Their box stands in for it."""
        shapes, is_lacking = list[Any](), np.zeros(len(boxes), bool)
        for row, parts in enumerate(self.values):
            faults: list[str] = []
            polygons, codes = _usable(parts, header, faults)
            if self.as_masks and polygons:
                polygons, codes = [], [*codes, run_lengths.of_polygons(polygons, header.size)]
            codes = list(filter(run_lengths.area, codes))
            # An upright box is a rotated box too, but it is no mask.
            is_lacking[row] = not (polygons or codes) and (self.as_masks or bool(parts))
            if is_lacking[row]:
                fault = next(iter(faults), "has a mask with no pixel" if parts else "has no outline")
                complain(row, f"{fault}, and is neither learnt nor scored")
            elif faults:
                complain(
                    row, f"{faults[0]}; {'it is scaled' if 'image of' in faults[0] else 'its other parts are used'}"
                )
            polygons = polygons if polygons or codes else [corners(boxes[row])]
            if self.as_masks:
                shapes.append(run_lengths.union(codes) if codes else run_lengths.of_polygons(polygons, header.size))
            else:
                shapes.append(enclosing(np.vstack([*polygons, *map(_pixel_corners, codes)])))
        if self.as_masks:
            return ObjectMasks.exact(shapes, header.size), is_lacking
        return Corners(np.reshape(shapes, (-1, 4, 2))), is_lacking
