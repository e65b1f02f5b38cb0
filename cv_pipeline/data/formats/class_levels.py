"""Which of an image's nested folders is its class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from cv_pipeline.errors import InputError, some

Place = tuple[str | None, tuple[str, ...]]
"""A folder's split, and the folders from there down that could be its class."""

_NUMBER = re.compile(r"\d+")
_CODE = re.compile(r"\d{3}|^\W*\d[\W\d_]*$")
_SOURCE = re.compile(
    r"(batch|cam(era)?|case|clip|day|fold(er)?|lot|part|patient|run|scan|scene|seq(uence)?|session|site|subject|vid(eo)?)"
    r"([-_ ]?\d+|[-_ ]\w)?",
    re.IGNORECASE,
)


def are_serial(names: Iterable[str]) -> bool:
    """Whether folders are numbered as patients, days or cameras are, and not named as classes are."""
    distinct = set(names)
    patterns = {_NUMBER.sub("#", name) for name in distinct}
    if 2 * len(patterns) <= len(distinct):
        return True
    return 2 * sum(bool(_CODE.search(name) or _SOURCE.fullmatch(name)) for name in distinct) > len(distinct)


def class_at(level: str, path: tuple[str, ...]) -> str:
    return {"top": path[0], "leaf": path[-1], "path": "/".join(path)}[level]


def choose_level(places: Collection[Place]) -> str:
    """`top` or `leaf`, where some images lie more than one folder deep."""
    paths = {path for _, path in places}
    deep = {path for path in paths if len(path) > 1}
    tops, leaves = {path[0] for path in paths}, {path[-1] for path in paths}
    divided = {path[:1] for path in deep}
    # Nothing is divided, or the inner folders are extras beside each class's own images.
    if len(paths) == len(tops) or divided <= paths:
        return "top"
    splits_of = defaultdict[tuple[str, ...], set[str | None]](set)
    for split, path in places:
        splits_of[path].add(split)
    held_out = [path for path in deep if splits_of[path] - {"train", None}]
    recurring = sum(len(splits_of[path]) > 1 for path in held_out)
    has_splits = len({split for split, _ in places}) > 1
    unique = len({(split, path[-1]) for split, path in places}) == len(places)
    serial = are_serial(path[-1] for path in deep)
    if not unique and not serial and all(map(_SOURCE.fullmatch, tops)):
        return "leaf"
    # A class comes back in each split, and a patient or a video does not.
    recurs = has_splits and 2 * recurring > len(held_out)
    are_sources = all(_SOURCE.fullmatch(path[-1]) for path in deep)
    if are_sources or (has_splits and not recurs) or (serial and not (recurs and unique)):
        return "top"
    if recurs and unique and not serial and not divided & paths:
        return "leaf"
    both = "" if unique else f", or data.class_folders=path for {len(paths)} such as {'/'.join(min(deep))}"
    raise InputError(
        f"The images lie in nested folders such as {'/'.join(min(deep))}, and either level could be the class. "
        f"Add data.class_folders=top for {len(tops)} classes ({some(sorted(tops), 3)}), "
        f"or data.class_folders=leaf for {len(leaves)} ({some(sorted(leaves), 3)}){both}."
    )
