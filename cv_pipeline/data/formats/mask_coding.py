"""One mapping from mask values to classes, for a whole data set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cv_pipeline.data.formats.class_file import CodedNames
from cv_pipeline.data.formats.mask_values import GREY, Survey, read_values
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import Pixels
from cv_pipeline.targets import VOID

_VOID_NAMES = frozenset({"void", "ignore", "__ignore__"})
_BACKGROUND_NAMES = frozenset({"background", "bg", "none", "other", "unlabeled", "unlabelled"})


@dataclass(frozen=True)
class MaskCoding:
    classes: list[str]
    by_colour: bool
    class_of: dict[int, int]
    """The class, or VOID, of every value that occurs, in rising order of value."""

    def read(self, path: Path) -> Pixels:
        values = read_values(path, self.by_colour)
        known, classes = np.array(list(self.class_of)), np.array(list(self.class_of.values()), np.uint8)
        if values.dtype == np.uint8:
            return np.asarray(classes.take(known.searchsorted(np.arange(256)), mode="clip")[values])
        return classes.take(known.searchsorted(values), mode="clip")

    def counts(self, found: Survey) -> dict[int, int]:
        totals: Counter[int] = Counter()
        for value, count in zip(codes(found, self.by_colour), found.counts, strict=True):
            totals[self.class_of[value]] += count
        return {index: count for index, count in totals.items() if index != VOID}


def codes(found: Survey, by_colour: bool) -> list[int]:
    return found.colours if by_colour or found.values is None else found.values


def _in_order(surveys: Mapping[str, Survey], names: CodedNames) -> bool:
    """Whether a file with colours is only a legend, and the masks hold the numbers of its rows."""
    colours = {colour for found in surveys.values() for colour in found.colours} - {255 * GREY}
    are_numbers = all(colour % GREY == 0 and colour // GREY < len(names.names) for colour in colours)
    return names.are_colours and are_numbers and not colours <= names.names.keys()


def indices_agree(surveys: Mapping[str, Survey]) -> bool:
    """Whether no mask is RGB, and a palette index has one colour in all files."""
    if any(found.values is None for found in surveys.values()):
        return False
    pairs = {pair for found in surveys.values() for pair in zip(found.values or (), found.colours, strict=True)}
    coloured = {(value, colour) for value, colour in pairs if colour != value * GREY}
    greys_moved = any(colour % GREY == 0 and (colour // GREY, colour) in pairs for _, colour in coloured if colour)
    return (
        len(coloured) == len({value for value, _ in coloured}) == len({colour for _, colour in coloured})
        and not greys_moved
    )


def decide_coding(
    surveys: Mapping[str, Survey], names: list[str] | CodedNames | None, void: list[str] | None
) -> MaskCoding:
    if isinstance(names, CodedNames) and _in_order(surveys, names):
        names = list(names.names.values())
    named_by_colour = isinstance(names, CodedNames) and names.are_colours
    all_grey = all(colour % GREY == 0 for found in surveys.values() for colour in found.colours)
    by_colour = not indices_agree(surveys) or (named_by_colour and not all_grey)
    pixels: Counter[int] = Counter()
    for found in surveys.values():
        pixels.update(dict(zip(codes(found, by_colour), found.counts, strict=True)))
    if by_colour and not all_grey:
        unit, name_of = 1, _name_colours(surveys, sorted(pixels), names, parse_void(void))
    else:
        unit = GREY if by_colour else 1
        in_files = [{code // unit for code in codes(found, by_colour)} for found in surveys.values()]
        levels = Counter({code // unit: count for code, count in pixels.items()})
        name_of = _name_levels(surveys, levels, in_files, names, parse_void(void))

    name_of = {code: name for code, name in name_of.items() if void is not None or name.lower() not in _VOID_NAMES}
    classes = list(dict.fromkeys(name_of.values()))
    if not 2 <= len(classes) <= VOID:
        raise InputError(
            f"The masks hold {len(classes)} classes ({some(classes)}), but segmentation needs 2 to {VOID}. "
            "Save masks as PNG, and resize them without smoothing."
        )
    class_of = {
        code: classes.index(name_of[code // unit]) if code // unit in name_of else VOID for code in sorted(pixels)
    }
    return MaskCoding(classes, by_colour, class_of)


def parse_void(void: list[str] | None) -> set[int] | None:
    try:
        return None if void is None else {int(text[1:], 16) if text.startswith("#") else int(text) for text in void}
    except ValueError:
        raise InputError(f"data.void={void} must list mask values, or colours such as '#ff0000'.") from None


def _refuse_lossy(surveys: Mapping[str, Survey]) -> None:
    if lossy := next((name for name, found in surveys.items() if found.lossy), None):
        raise InputError(f"{lossy} is a JPEG, which blurs classes together. Save masks of several classes as PNG.")


def _name_colours(
    surveys: Mapping[str, Survey], colours: list[int], names: list[str] | CodedNames | None, void: set[int] | None
) -> dict[int, str]:
    _refuse_lossy(surveys)
    if void is None:
        # VOC's outline colour.
        void = set() if isinstance(names, CodedNames) and 0xE0E0C0 in names.names else {0xE0E0C0}
    colours = [colour for colour in colours if colour not in void]
    if names is None:
        return {colour: f"#{colour:06x}" for colour in colours}
    if not (isinstance(names, CodedNames) and names.are_colours):
        raise InputError(
            f"The masks are in colour ({some(f'#{colour:06x}' for colour in colours)}), but the class names come "
            "without colours. Add data.colours=, or write classes.txt as lines of `name R G B`."
        )
    if unknown := [f"#{colour:06x}" for colour in colours if colour not in names.names]:
        raise InputError(
            f"The masks use colours that {names.file} lacks: {some(unknown)}. Add them there, or to data.void."
        )
    return {colour: name for colour, name in names.names.items() if colour not in void}


def _is_black_and_white(levels: Counter[int]) -> bool:
    if set(levels) <= {0, 255}:
        return 255 in levels
    at_the_ends = sum(count for level, count in levels.items() if level < 32 or 223 < level <= 255)
    soft = len(levels) > 12 and max(levels) <= 255 and any(200 <= level < 255 for level in levels)
    return soft and at_the_ends > 0.8 * levels.total()


def _name_levels(
    surveys: Mapping[str, Survey],
    levels: Counter[int],
    in_files: list[set[int]],
    names: list[str] | CodedNames | None,
    void: set[int] | None,
) -> dict[int, str]:
    if isinstance(names, CodedNames):
        coded = names.names
        if names.are_colours:
            coded = {colour // GREY: name for colour, name in coded.items() if colour % GREY == 0}
        if not (len(names.names) == 2 and _is_black_and_white(levels)):
            void = {255} - set(coded) if void is None else void
            if unknown := sorted(set(levels) - set(coded) - void):
                raise InputError(
                    f"The masks use values that {names.file} lacks: {some(unknown)}. Add them there, or to data.void."
                )
            return {level: name for level, name in coded.items() if level not in void}
        names = [name for _, name in sorted(names.names.items())]

    if not void and _is_black_and_white(levels) and len(names or ()) <= 2:
        dark, light = ["background", *names][-2:] if names else ("0", "255")
        return {level: light if level > 127 else dark for level in sorted({0, 255, *levels})}
    _refuse_lossy(surveys)
    guessing = void is None
    if void is None:
        void = {255} if 255 in levels and _255_is_void(levels, in_files, names) else set()
    values = sorted(set(levels) - void)
    if not names or not values:
        return {value: str(value) for value in values}
    return {value: name for value, name in _match_names(values, levels, names, guessing).items() if value not in void}


def _255_is_void(levels: Counter[int], in_files: list[set[int]], names: list[str] | None) -> bool:
    others = sorted(set(levels) - {255})
    two_conventions = others == [0, 1] and not any({1, 255} <= found for found in in_files)
    if others and not two_conventions:
        if others[-1] < max(64, 2 * len(others)) or (names and len(names) == len(others)):
            return True
        if (names and len(names) == len(levels)) or np.ptp(np.diff(sorted(levels))) <= 2:
            return False
    raise InputError(
        f"The masks hold the values {some(sorted(levels))}, and 255 could be a class or void. "
        "Add data.void=[255] to ignore it, or data.void=[] to learn it."
    )


def _match_names(values: list[int], levels: Counter[int], names: list[str], guessing: bool) -> dict[int, str]:
    count = len(names)
    if values[-1] < count:
        return dict(enumerate(names))
    if values[-1] == count and values[0] > 0:
        return dict(enumerate(names, 1))
    if values[-1] == count:
        # One value too many: either the last is void, or 0 is a background that nobody named.
        if count == 1 or not guessing:
            return dict(enumerate(["background", *names]))
        if names[0].lower().strip("_") in _BACKGROUND_NAMES or levels[0] < levels.total() / 2:
            return dict(enumerate(names))
        raise InputError(
            f"The masks hold the values 0 to {count}, for {count} class names. Add data.void=[{count}] if {count} "
            "is void, or data.void=[] if 0 is a background without a name."
        )
    if len(values) == count:
        return dict(zip(values, names, strict=True))
    raise InputError(
        f"The masks hold the values {some(values, 16)}, which do not match the {count} class names. "
        "Give one name for each value with data.classes=, and the values to ignore with data.void=."
    )
