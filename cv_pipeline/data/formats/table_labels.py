"""What tables say of whole images: one class, several classes, or numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.tables import SPLIT_HEADERS, parse_number, plain
from cv_pipeline.errors import InputError, some
from cv_pipeline.targets import Label, Tags, Target, Values

CLASS_HEADERS = ("classname", "labelname", "class", "category", "species", "breed", "classid")
PLURAL_HEADERS = ("labels", "tags", "classes", "categories")
LABEL_HEADERS = (*CLASS_HEADERS[:2], "label", *CLASS_HEADERS[2:4], *PLURAL_HEADERS, "target", "diagnosis",
                 *CLASS_HEADERS[4:])  # fmt: skip
NO_CLASS = ("", "NaN", "#N/A")

_NO_NUMBER = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?")
_NUMBER = re.compile(r"[-+−]?(?!0\d)[\d.,]*\d([eE][-+]?\d+)?")
_WHOLE_NUMBER = re.compile(r"[-+]?\d+([.,]0+)?")
_LEAST_NUMERIC_SHARE = 0.8
_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}
_BOOKKEEPING = re.compile(
    r"|index|idx|row|no|nr|unnamed\d*|k?fold|group|(img|image)?(width|height)|" + "|".join(SPLIT_HEADERS)
)
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")

Columns = Mapping[str, Sequence[str]]
"""The cells under each header, from all the tables."""


class Row(NamedTuple):
    place: str
    cells: Mapping[str, str]


class Meaning(NamedTuple):
    """One way to read the tables."""

    headers: list[str]
    delimiter: str | None = None
    """Parts the classes in a cell."""
    likely: bool = True
    """Otherwise it is used only if its task is asked for."""
    flags: bool = False
    """Whether each header is a class, over cells that say yes or no."""


def _is_numeric(cells: Sequence[str]) -> bool:
    """A few cells of text among fractions are mistakes, which reading will name."""
    filled = [cell for cell in cells if cell.lower() not in _NO_NUMBER]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    return bool(numbers) and (
        len(numbers) == len(filled) or (len(numbers) >= _LEAST_NUMERIC_SHARE * len(filled) and not _is_whole(numbers))
    )


def _is_whole(cells: Iterable[str]) -> bool:
    return all(_WHOLE_NUMBER.fullmatch(cell) for cell in set(cells) if cell.lower() not in _NO_NUMBER)


def _is_flags(cells: Sequence[str]) -> bool:
    return {cell.lower() for cell in set(cells)} <= _YES | _NO | {""} and any(cells)


def _parts(cell: str, delimiter: str | None) -> list[str]:
    if delimiter == "," and re.fullmatch(r"\[.*]", cell):
        # A list as pandas and JSON write it.
        return [name for part in cell[1:-1].split(",") if (name := part.strip().strip("'\""))]
    return list(filter(None, map(str.strip, cell.split(delimiter) if delimiter else [cell])))


def _one_column(header: str, cells: Sequence[str], delimiter: str | None) -> dict[str, Meaning]:
    distinct, plural = set(cells) - set(NO_CLASS), plain(header) in PLURAL_HEADERS
    one_class = several = Meaning([header], likely=False)
    if not delimiter and _is_numeric(cells):
        ids, with_commas = plain(header) in CLASS_HEADERS, any("," in cell for cell in distinct)
        return {
            "classification": Meaning([header], likely=ids or _is_whole(cells)),
            "regression": Meaning([header], likely=not ids),
            "multilabel": Meaning([header], ",", likely=plural and with_commas, flags=_is_flags(cells)),
        }
    if delimiter := delimiter or next((mark for mark in ";|" if any(mark in cell for cell in distinct)), None):
        return {"classification": one_class, "multilabel": Meaning([header], delimiter)}
    # Commas and spaces also occur inside names. They part classes only if the parts turn up in other company.
    for mark in ", ":
        if not any(mark in cell for cell in distinct):
            continue
        seen = Counter(part for cell in distinct for part in set(_parts(cell, mark)))
        shared = {part for part, count in seen.items() if count > 1}
        certain = bool(shared) and mark == "," and (plural or bool(shared & distinct) or min(distinct)[0] == "[")
        if shared and (mark == "," or plural or shared >= set(seen) & distinct > set()):
            likely = mark == "," or plural
            return {
                "classification": Meaning([header], likely=not certain),
                "multilabel": Meaning([header], mark, likely),
            }
        if mark == ",":
            several = several._replace(delimiter=mark)
            break
    return {"classification": one_class._replace(likely=True), "multilabel": several}


def _many_columns(columns: Columns) -> dict[str, Meaning]:
    numeric = [header for header, cells in columns.items() if _is_numeric(cells)]
    flags = [header for header, cells in columns.items() if _is_flags(cells)]
    if len(flags) > 1:
        rows = zip(*(columns[header] for header in flags), strict=False)
        one_hot = all(sum(cell.lower() in _YES for cell in row) == 1 for row in rows)
        amounts = [header for header in numeric if header not in flags]
        return {
            "multilabel": Meaning(flags, flags=True),
            **({"classification": Meaning(flags, flags=True)} if one_hot else {}),
            **({"regression": Meaning(amounts or numeric, likely=bool(amounts))} if numeric else {}),
        }
    if len(numeric) > 1:
        return {"regression": Meaning(numeric)}
    return _one_column(found[0], columns[found[0]], None) if (found := numeric or flags) else {}


def meanings(columns: Columns, label: str | None, options: DataOptions) -> dict[str, Meaning]:
    """The tasks that the columns allow. `label` is the header that is known to hold the labels, if there is one."""
    if len(named := options.columns.get("label", [])) > 1:
        chosen = {header: cells for header, cells in columns.items() if plain(header) in map(plain, named)}
        if len(chosen) < len(named):
            return {}
        return {"regression": Meaning(list(chosen), likely=False)} | {
            task: meaning for task, meaning in _many_columns(chosen).items() if len(meaning.headers) == len(chosen)
        }
    others = {
        header: cells
        for header, cells in columns.items()
        if header != label and not (_BOOKKEEPING.fullmatch(plain(header)) or _IDENTIFIER.search(header))
    }
    wide = {} if named else _many_columns(others)
    if label is None:
        return wide
    unasked = {"regression": wide.get("regression", Meaning([label]))._replace(likely=False)}
    return unasked | _one_column(label, columns[label], options.delimiter)


def _flagged(headers: list[str], columns: Columns) -> Callable[[Row], list[str] | None]:
    # Where no cell says no, an empty one does.
    says_no = any(cell.lower() in _NO for header in headers for cell in set(columns[header]))

    def names(row: Row) -> list[str] | None:
        if says_no and (empty := [header for header in headers if not row.cells[header]]):
            if len(empty) == len(headers):
                return None
            raise InputError(f"{row.place}: {some(empty)} is empty, where other rows say 0 or 1. Fill it in.")
        return [header for header in headers if row.cells[header].lower() in _YES]

    return names


def _values(row: Row, headers: list[str]) -> Values | None:
    cells = (row.cells[header] for header in headers)
    values = np.array([np.nan if cell.lower() in _NO_NUMBER else parse_number(cell, row.place) for cell in cells])
    return None if np.isnan(values).all() else Values(values)


def read_targets(
    task: str, meaning: Meaning, columns: Columns, rows: Mapping[tuple[str, str | None], list[Row]]
) -> tuple[list[str], dict[tuple[str, str | None], Target]]:
    """The classes, and the target of each (image, split) that has one."""
    headers, targets = meaning.headers, dict[tuple[str, str | None], Target]()
    if task == "regression":
        for key, its_rows in rows.items():
            for row in its_rows:
                if (values := _values(row, headers)) and targets.setdefault(key, values).contradicts(values):
                    raise InputError(f"{row.place}: {key[0]} has other values already. Keep one row for each image.")
        return headers, targets

    def listed(row: Row) -> list[str] | None:
        cell = row.cells[headers[0]]
        if cell in NO_CLASS and (cell or task == "classification"):
            return None
        return _parts(cell, meaning.delimiter)

    names_in = _flagged(headers, columns) if meaning.flags else listed
    names: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for key, its_rows in rows.items():
        for row in its_rows:
            if (found := names_in(row)) is not None:
                names[key].update(found)
            if task == "classification" and len(names.get(key, ())) > 1:
                raise InputError(
                    f"{row.place} gives {key[0]} several classes ({some(sorted(names[key]))}). "
                    "Keep one row for each image, or add task=multilabel."
                )
    classes = sorted(headers if meaning.flags else set().union(*names.values()))
    index_of = {name: index for index, name in enumerate(classes)}
    for key, found_names in names.items():
        indices = [index_of[name] for name in found_names]
        if task == "classification":
            targets[key] = Label(indices[0])
        else:
            targets[key] = Tags(np.bincount(np.array(indices, np.int64), minlength=len(classes)) > 0)
    return classes, targets
