"""Masks whose values are not their classes: values that number objects, and marks whose folder says what they are."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cv_pipeline.data.formats.mask_coding import MaskCoding, codes, indices_agree, parse_void
from cv_pipeline.data.formats.mask_values import Survey, read_values
from cv_pipeline.data.formats.objects import with_outlines
from cv_pipeline.errors import InputError
from cv_pipeline.ops import run_lengths
from cv_pipeline.records import Entry
from cv_pipeline.targets import VOID, Instances, Mask

_PROBES = 12
_MOST_OBJECTS = 100
_LEAST_MASKS = 4


def _object_shapes(root: Path, masks: list[str], in_colour: bool, void: set[int]) -> tuple[float, float]:
    """The share of values that are one piece, and the share that touch another value."""
    from scipy import ndimage

    whole, touching = [], []
    for mask in masks:
        values = read_values(root / mask, in_colour)
        distinct, ranks = np.unique(np.where(np.isin(values, list(void)), 0, values), return_inverse=True)
        ranks = ranks.reshape(values.shape) + (distinct[0] != 0)
        for rank, (rows, columns) in enumerate(ndimage.find_objects(ranks)[:_MOST_OBJECTS], 1):
            near = ranks[max(0, rows.start - 1) : rows.stop + 1, max(0, columns.start - 1) : columns.stop + 1]
            pieces = np.bincount(ndimage.label(near == rank, np.ones((3, 3)))[0].ravel())[1:]
            whole.append(pieces.max() > 0.8 * pieces.sum())
            touching.append(np.isin(near[ndimage.binary_dilation(near == rank)], (0, rank), invert=True).any())
    return float(np.mean(whole)), float(np.mean(touching))


def _void(surveys: Mapping[str, Survey], in_colour: bool, given: list[str] | None) -> set[int]:
    if (void := parse_void(given)) is not None:
        return void
    found = {code for survey in surveys.values() for code in codes(survey, in_colour)}
    # VOC outlines its objects with 255, which is no object's number unless there are that many.
    return {0xE0E0C0} if in_colour else {255} if found & {1, 2} and 254 not in found and max(found) <= 255 else set()


def number_objects(root: Path, surveys: Mapping[str, Survey], void: list[str] | None) -> bool:
    """Whether the values count objects: each is one piece, and they are given out in order or never used again."""
    in_colour = not indices_agree(surveys)
    ignored = _void(surveys, in_colour, void)
    held = {mask: set(codes(survey, in_colour)) - ignored for mask, survey in surveys.items() if not survey.lossy}
    marked = {mask: values - {0} for mask, values in held.items() if values - {0}}
    files_with = Counter(value for values in marked.values() for value in values)
    counts = {len(values) for values in marked.values()}
    if len(marked) < _LEAST_MASKS or sum(0 in values for values in held.values()) < 0.9 * len(held):
        return False
    rank = {value: place for place, (value, _) in enumerate(files_with.most_common(), 1)}
    in_order = sum(max(map(rank.__getitem__, values)) == len(values) for values in marked.values())
    is_counting = len(counts) > 1 and in_order >= 0.9 * len(marked)
    is_unique = len(files_with) > max(VOID, 2 * max(counts)) or (
        len(files_with) > max(20, len(marked)) and sum(count == 1 for count in files_with.values()) > 0.7 * len(rank)
    )
    if not (is_counting or is_unique):
        return False
    fullest = sorted(marked, key=lambda mask: -len(marked[mask]))[:_PROBES]
    whole, touching = _object_shapes(root, fullest, in_colour, ignored)
    most = max(counts)
    if whole < 0.75 or (touching > 0.5 and not is_unique and len(counts) == 2):
        # Scattered pieces, or a part that always lies in its whole.
        return False
    if is_unique or (len(counts) > 2 and most > 3):
        return True
    raise InputError(
        f"Masks such as {fullest[0]} hold up to {most} values, each in one piece, which could be classes or could "
        "number the objects of one class. Add data.mask_classes=values or data.mask_classes=instances."
    )


def instance_coding(surveys: Mapping[str, Survey], names: list[str] | None, void: list[str] | None) -> MaskCoding:
    """0 is the background, or else the value that covers the most. All else is one class."""
    if len(names or ()) > 2:
        raise InputError("data.mask_classes=instances makes one class of all objects. Give one name in data.classes.")
    in_colour = not indices_agree(surveys)
    ignored = _void(surveys, in_colour, void)
    found = sorted({code for survey in surveys.values() for code in codes(survey, in_colour)})
    classes = ["background", *names][-2:] if names else ["0", "1"]
    covered: Counter[int] = Counter()
    for survey in surveys.values():
        covered.update(dict(zip(codes(survey, in_colour), survey.counts, strict=True)))
    background = 0 if 0 in covered else max(covered, key=covered.__getitem__)
    return MaskCoding(
        classes, in_colour, {code: VOID if code in ignored else int(code != background) for code in found}
    )


def has_class_values(root: Path, surveys: Mapping[str, Survey], void: list[str] | None) -> bool:
    """Whether many of the values lie in scattered pieces, as no object does."""
    in_colour = not indices_agree(surveys)
    marked = [mask for mask, survey in surveys.items() if set(codes(survey, in_colour)) - {0}]
    probes = marked[:: len(marked) // _PROBES + 1]
    return bool(probes) and _object_shapes(root, probes, in_colour, _void(surveys, in_colour, void))[0] < 0.75


def numbered_objects(root: Path, coding: MaskCoding, entry: Entry) -> Entry:
    """In place of the entry's mask, an object for each of its values."""
    from scipy import ndimage

    parts, written, size = [], [], None
    if isinstance(entry.target, Mask):
        values = read_values(root / str(entry.label_file), coding.by_colour)
        size, is_object = entry.target.size, entry.target.pixels() == 1
        distinct, ranks = np.unique(values[is_object], return_inverse=True)
        (numbers := np.zeros(values.shape, np.int32))[is_object] = ranks + 1
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
            parts.append(run_lengths.encode(numbers[rows, columns] == number, columns.start, rows.start, size))
            written.append(f"the object with the value {distinct[number - 1]}")
    boxes = Instances.labelled([(run_lengths.bounds(code), 0, False) for code in parts], size, written)
    return entry._replace(target=with_outlines(boxes, "instance_segmentation", [[code] for code in parts]))
