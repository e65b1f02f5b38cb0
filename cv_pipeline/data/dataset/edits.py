"""Fixing a data set without touching its files: its classes, its images, its splits and its groups."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cv_pipeline.data.formats.names import PathEndings, split_named, suffix
from cv_pipeline.data.formats.spreadsheets import IMAGE_HEADERS, SPLIT_HEADERS, read_table
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import read_text
from cv_pipeline.records import Problem, Reading, Sample


def _with_plain_spaces(name: str) -> str:
    return re.sub(r"\s", " ", re.sub("[\u200b\ufeff]", "", name)).strip()


def with_class_edits(reading: Reading, options: DataOptions) -> Reading:
    # macOS writes an accent as a character of its own, which would make one name two classes.
    composed = {name: unicodedata.normalize("NFC", name.strip()) for name in reading.classes}
    # So would a space of another kind. A name that has no such twin is left as it is.
    spelling = {_with_plain_spaces(name): name for name in sorted(composed.values(), reverse=True)}
    spelling |= {name: name for name in spelling.keys() & set(composed.values())}
    composed = {name: spelling[_with_plain_spaces(plain)] for name, plain in composed.items()}
    reading = reading.with_classes(list(dict.fromkeys(composed.values())), composed)
    for option, names in (("rename", options.rename), ("drop", options.drop or [])):
        if option not in options.inherited and (unknown := [name for name in names if name not in reading.classes]):
            raise InputError(f"data.{option} names {some(unknown)}, but the classes are {some(reading.classes, 30)}.")
    if empty := [name for name, new in options.rename.items() if not new.strip()]:
        raise InputError(
            f"data.rename gives {some(empty)} no new name. Write one, or leave the class out with data.drop."
        )
    new_name = {
        name: None if name in (options.drop or ()) else options.rename.get(name, name) for name in reading.classes
    }
    return reading.with_classes([name for name in dict.fromkeys(new_name.values()) if name is not None], new_name)


def _listed_paths(path: Path) -> Iterator[str]:
    if suffix(path.name) in (".csv", ".tsv") and (table := read_table(path)):
        column = table.column(IMAGE_HEADERS)
        return (cells[column or 0] for _, cells in table.rows())
    lines = (line.strip().strip('"') for line in read_text(path).splitlines())
    return (line for line in lines if line and not line.startswith("# ") and line.lower() not in IMAGE_HEADERS)


def excluded_names(reading: Reading, options: DataOptions) -> tuple[Reading, set[str]]:
    """The images that `data.exclude` lists, and the reading without their problems."""
    if options.exclude is None:
        return reading, set()
    names = PathEndings(
        options.root, [*(entry.name for entry in reading.entries), *(problem.file for problem in reading.problems)]
    )
    excluded, problems = set(), []
    for written in _listed_paths(options.exclude):
        if name := names.find(written, options.exclude):
            excluded.add(name)
        else:
            problems.append(Problem("unknown_image", written, "is in data.exclude but not in the data set"))
    if problems and not excluded:
        raise InputError(
            f"{options.exclude} names no image of the data set; it has {problems[0].file}. "
            "Give paths from data.root down."
        )
    kept = (problem for problem in reading.problems if problem.file not in excluded)
    return replace(reading, problems=[*kept, *problems]), excluded


def from_splits_table(samples: list[Sample], root: Path, path: Path) -> list[Sample]:
    table = read_table(path)
    image, split, group = (table and table.column(names) for names in (IMAGE_HEADERS, SPLIT_HEADERS, ["group"]))
    if table is None or not isinstance(image, int) or (split is None and group is None):
        raise InputError(f"data.splits={path} needs a header with `image`, and `split` or `group`.")
    names, given = PathEndings(root, [sample.name for sample in samples]), dict[str, tuple[str | None, str | None]]()
    for place, cells in table.rows():
        written, its_group = (cells[column] if isinstance(column, int) else "" for column in (split, group))
        if written and not split_named(written):
            raise InputError(f"{place}: the split {written!r} is not train, val or test.")
        row = split_named(written), its_group or None
        if (name := names.find(cells[image], place)) and given.setdefault(name, row) != row:
            raise InputError(f"{place}: {name} is listed already, with another split or group.")
    if not given:
        raise InputError(f"{path} names no image of the data set. Give paths from data.root down.")
    rows = (given.get(sample.name, (None, None)) for sample in samples)
    return [
        one._replace(split=split or one.split, group=group or one.group, pinned=bool(split))
        for one, (split, group) in zip(samples, rows, strict=True)
    ]


def group_of(path: str, pattern: str) -> str | None:
    match = re.search(pattern, path)
    return match[min(1, match.re.groups)] if match else None


def with_splits_and_groups(samples: list[Sample], options: DataOptions) -> list[Sample]:
    if options.groups is not None:
        try:
            matches = [re.search(options.groups, sample.name) for sample in samples]
        except re.error as error:
            raise InputError(f"data.groups={options.groups} is no regular expression: {error}.") from None
        if (
            lone := [one.name for one, match in zip(samples, matches, strict=True) if not (match or one.is_excluded)]
        ) and "groups" not in options.inherited:
            raise InputError(
                f"data.groups={options.groups} finds no group in {some(lone, 3)}. It must match every image's path."
            )
        samples = [one._replace(group=group_of(one.name, options.groups)) for one in samples]
    return from_splits_table(samples, options.root, options.splits) if options.splits else samples
