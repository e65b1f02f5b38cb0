"""COCO's run-length code of a mask: its `size` as [height, width], and `counts` down each column in turn.

Nothing here fills an array of the whole image.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.rasters import refuse_oversized

Code = dict[str, Any]


def _library() -> Any:
    from hotcoco import mask

    return mask


def _as_text(code: Mapping[str, Any]) -> Code:
    counts = code["counts"]
    return {"size": list(code["size"]), "counts": counts if isinstance(counts, str) else counts.decode()}


def compressed(code: Mapping[str, Any]) -> Code:
    """With `counts` as text, whether they were that or a list. Raises ValueError if they do not fit the size."""
    height, width = map(int, code["size"])
    refuse_oversized(width, height)
    is_text = isinstance(code["counts"], str | bytes)
    code = {"size": [height, width], "counts": code["counts"]}
    counts = _counts(_as_text(code)) if is_text else np.array(code["counts"], np.int64)
    if counts.min(initial=0) < 0 or counts.sum() > height * width:
        raise ValueError(f"a mask's runs do not fit its size of {width}×{height}")
    return _as_text(code if is_text else _library().frPyObjects(code, height, width))


def _counts(code: Code) -> Integers:
    """Signed numbers in digits of five bits, lowest first. From the fourth on, each adds to the last but one."""
    if not len(digits := np.frombuffer(code["counts"].encode(), np.uint8).astype(np.int64) - 48):
        return digits
    ends = np.flatnonzero(digits & 32 == 0)
    if not len(ends) or ends[-1] != len(digits) - 1 or not 0 <= digits.min() <= digits.max() < 64:
        raise ValueError("a mask's counts are not COCO's run-length code")
    lengths = np.diff(ends, prepend=-1)
    places = np.arange(len(digits)) - np.repeat(starts := ends - lengths + 1, lengths)
    counts = np.add.reduceat((digits & 31) << 5 * places, starts) - (digits[ends] >> 4 << 5 * lengths)
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return np.asarray(counts)


def encode(patch: NDArray[np.bool_], left: int, top: int, size: tuple[int, int]) -> Code:
    """Of a (height, width) patch that lies in a picture of `size` (width, height)."""
    width, height = size
    refuse_oversized(width, height)
    inside = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    padded = np.zeros((inside.shape[1], inside.shape[0] + 2), bool)
    padded[:, 1:-1] = inside.T
    columns, rows = np.nonzero(padded[:, 1:] != padded[:, :-1])
    edges = (columns + max(0, left)) * height + rows + max(0, top)
    counts = np.diff(np.concatenate([[0], edges, [width * height]])).tolist()
    return _as_text(_library().frPyObjects({"size": [height, width], "counts": counts}, height, width))


def of_polygons(polygons: Sequence[Floats], size: tuple[int, int]) -> Code:
    """As COCO draws them."""
    # A wild corner would take for ever to trace.
    lists = [np.nan_to_num(one).clip(-max(size), 2 * max(size)).ravel().tolist() for one in polygons]
    return union(_library().frPyObjects(lists, size[1], size[0]))


def union(codes: Sequence[Code]) -> Code:
    return _as_text(codes[0] if len(codes) == 1 else _library().merge(list(codes)))


def area(code: Code) -> int:
    return int(_library().area(code))


def bounds(code: Code) -> list[float]:
    """x0, y0, x1, y1."""
    x, y, width, height = np.ravel(_library().toBbox(code)).tolist()
    return [x, y, x + width, y + height]


def decode(code: Code) -> tuple[NDArray[np.bool_], int, int]:
    """The pixels within the mask's bounds, with their left and top. An empty mask gives one empty pixel."""
    (left, top, right, bottom), height = map(int, bounds(code)), code["size"][0]
    if right <= left or bottom <= top:
        return np.zeros((1, 1), bool), 0, 0
    ends = np.append(np.cumsum(_counts(code)), height * code["size"][1]).clip(left * height, right * height)
    columns = np.repeat(np.arange(len(ends)) % 2 == 1, np.diff(ends, prepend=left * height))
    return np.ascontiguousarray(columns.reshape(-1, height)[:, top:bottom].T), left, top


def iou(first: Sequence[Code], second: Sequence[Code], is_crowd: NDArray[np.bool_]) -> Floats:
    """(first, second). Against a crowd, it is the share of the first that the crowd covers."""
    found = _library().iou(list(first), list(second), is_crowd.astype(int).tolist())
    return np.asarray(found, np.float64).reshape(len(first), len(second))


def along_rows(pixels: NDArray[np.bool_]) -> list[int]:
    """The runs of other tools' codes: row by row, and starting with the pixels outside, of which there may be none."""
    edges = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    return list(np.diff([0, *edges, pixels.size]).tolist())
