"""The raw values in a mask file, before they mean anything."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.images import UnreadableImage, opened, read_image
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Problem

GREY = 0x010101
"""A colour is the number 0xRRGGBB, so grey level `v` is `v * GREY`."""

_MOST_VALUES = 1024


class Survey(NamedTuple):
    width: int
    height: int
    lossy: bool
    values: list[int] | None
    """Grey levels or palette indices. None for a colour image."""
    colours: list[int]
    counts: list[int]
    """Pixels of each value and colour."""
    checksum: int


def _plain(image: Image.Image) -> Image.Image:
    """As grey levels, palette indices or RGB."""
    if image.mode in ("1", "LA"):
        return image.convert("L")
    if image.mode.startswith(("I", "F")):
        return image.convert("I")
    if image.format == "JPEG":
        return image.convert("L") if _is_grey(image) else image.convert("RGB")
    return image if image.mode in ("L", "P", "RGB") else image.convert("RGB")


def _is_grey(image: Image.Image) -> bool:
    return bool(np.ptp(np.asarray(image.convert("RGB")), axis=2).max() <= 8)


def _pack(red: Any, green: Any, blue: Any) -> Any:
    return red << 16 | green << 8 | blue


def read_values(path: Path, by_colour: bool) -> NDArray[np.integer]:
    """(height, width) grey levels and palette indices, or colours."""
    with opened(path) as image:
        plain = _plain(image)
        if by_colour:
            return np.asarray(_pack(*np.asarray(plain.convert("RGB"), np.int32).transpose(2, 0, 1)))
        return np.asarray(plain)


def survey(path: Path) -> Survey | str:
    """Gives the reason instead, if the file is of no use."""
    try:
        with opened(path) as image:
            plain, lossy = _plain(image), image.format == "JPEG"
            checksum = zlib.crc32(path.read_bytes())
            # 16 bits may number thousands of objects.
            found: Any = plain.getcolors(2**16 if plain.mode == "I" else _MOST_VALUES)
            palette = [*(plain.getpalette() or []), *[0] * 768]
    except UnreadableImage as error:
        return error.reason
    if found is None:
        return f"has over {_MOST_VALUES} colours; save masks as PNG and resize them without smoothing"
    counts, values = [count for count, _ in found], [value for _, value in found]
    if plain.mode == "RGB":
        return Survey(*plain.size, lossy, None, [_pack(*colour) for colour in values], counts, checksum)
    colours = [_pack(*palette[3 * value : 3 * value + 3]) if plain.mode == "P" else value * GREY for value in values]
    return Survey(*plain.size, lossy, values, colours, counts, checksum)


def survey_all(root: Path, masks: list[str], cache_dir: Path, problems: list[Problem]) -> dict[str, Survey]:
    """Of the masks that can be read. The others are added to `problems`."""
    paths = [root / mask for mask in masks]
    facts = remembered(
        cache_dir, fingerprint(paths, "masks"), lambda: list(map_with_progress(survey, paths, "Reading masks"))
    )
    found = dict(zip(masks, facts, strict=True))
    problems += [Problem("unreadable", mask, fact, True) for mask, fact in found.items() if isinstance(fact, str)]
    return {mask: Survey(*fact) for mask, fact in found.items() if not isinstance(fact, str)}


def is_mask_of(mask: Path, photo: Path) -> bool:
    if not looks_like_mask(mask, named=True) or looks_like_mask(photo):
        return False
    try:
        first, second = (np.asarray(read_image(path, 64).resize((32, 32)), np.int32) for path in (mask, photo))
    except UnreadableImage:
        return False
    return bool(np.abs(first - second).mean() > 3)


def looks_like_mask(path: Path, named: bool = False) -> bool:
    """Masks are flat patches: most pixels equal their neighbour. One that is `named` a mask gets more leeway."""
    try:
        with opened(path) as image:
            levels = np.asarray(_plain(image), np.int32)
            lossy, indexed = image.format == "JPEG", image.mode in ("1", "P", "L", "I;16", "I")
    except UnreadableImage:
        return False
    if lossy:
        return named and bool(((levels < 32) | (levels > 223)).mean() > 0.9)
    flat = bool((levels[:, 1:] == levels[:, :-1]).mean() > 0.7)
    count = len(np.unique(levels[::2, ::2] @ [1, 256, 65536] if levels.ndim == 3 else levels[::2, ::2]))
    # A picture of one colour says nothing, unless it is named a mask.
    return (flat or (count <= 32 and indexed)) if named else (flat and 1 < count <= 32)
