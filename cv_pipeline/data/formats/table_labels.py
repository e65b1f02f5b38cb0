"""What tables say of whole images: one class, several classes, or numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cv_pipeline.data.formats.spreadsheets import SPACED_NUMBER, SPLIT_HEADERS, parse_number, plain
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.targets import Label, Tags, Target, Values

_CLASS_HEADERS = ("classname", "labelname", "class", "category", "species", "breed", "classid")
_PLURAL_HEADERS = ("labels", "tags", "classes", "categories")
LABEL_HEADERS = (
    "classname", "labelname", "label", "class", "category", *_PLURAL_HEADERS, "target", "species", "breed", "diagnosis",
    "classid", "choice",
)  # fmt: skip
"""In the order of preference."""
NO_CLASS = ("", "NaN", "#N/A")

_NO_NUMBER = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?")
_NUMBER = re.compile(r"[-+−]?(?!0\d)[\d.,]*\d([eE][-+]?\d+)?")
_WITH_UNIT = re.compile(r"[$€£]?[-+−]?[\d.,]*\d ?[^\W\d_]{0,4}[%°$€£]?")
_FRACTION = re.compile(r"[.,]\d*[1-9]|\d[eE][-+]?\d")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_ENTITY = re.compile(r"&#?\w+;")
_LEAST_ROWS_TO_JUDGE, _ODD_SHARE = 6, 0.03
_LEAST_FLAG_SHARE = 0.8
_YES, _NO, _MINUS_ONE = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}, {"-1", "-1.0"}
_BOOKKEEPING = re.compile(
    r"|index|idx|row|no|nr|unnamed\d*|k?fold|group|date|timestamp|isvalid|" + "|".join(SPLIT_HEADERS)
)
_IMAGE_SIZE = re.compile(r"(img|image)?(width|height)")
_ABOUT_FILE = re.compile(
    r"^text$|caption|prompt|description|title|url|source|author|licen[cs]e|credit|md5|sha\d|hash|size"
)
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")
_LIST = re.compile(r"\[.*]|\(.*\)|\{.*}|set\(\)")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")

Columns = Mapping[str, Sequence[str]]
"""The cells under each header, from all the tables."""


class Row(NamedTuple):
    place: str
    cells: Mapping[str, str]


class Meaning(NamedTuple):
    """One way to read the tables."""

    headers: list[str]
    delimiter: str | None = None
    """Between the labels in a cell."""
    likely: bool = True
    """Otherwise it is used only if its task is asked for."""
    flags: bool = False
    """Whether each header is a class, over cells that say yes or no."""


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in _NO_NUMBER]


def _is_numeric(cells: Sequence[str]) -> bool:
    """Among fractions, units and a minority of text cells are mistakes, which reading will name."""
    if (filled := _filled(cells)) and all(
        _NUMBER.fullmatch(cell) or SPACED_NUMBER.fullmatch(cell) for cell in set(filled)
    ):
        return True
    numbers = [cell for cell in filled if _WITH_UNIT.fullmatch(cell) or SPACED_NUMBER.fullmatch(cell)]
    return 2 * len(numbers) > len(filled) and not _is_whole(numbers)


def _is_whole(cells: Iterable[str]) -> bool:
    return not any(map(_FRACTION.search, set(cells)))


def _is_flags(cells: Sequence[str]) -> bool:
    """Here too, reading will name a few cells that are not."""
    filled = [cell.lower() for cell in cells if cell]
    flags = _YES | _NO | _MINUS_ONE
    return bool(filled) and sum(cell in flags for cell in filled) >= _LEAST_FLAG_SHARE * len(filled)


def _parts(cell: str, delimiter: str | None) -> list[str]:
    if delimiter == "," and _LIST.fullmatch(cell):
        # As pandas, NumPy and JSON write a list.
        if quoted := _QUOTED.findall(cell):
            return list(map("".join, quoted))
        cell = cell.removeprefix("set")[1:-1]
    return list(filter(None, map(str.strip, cell.split(delimiter) if delimiter else [cell])))


def _with_odd_cells(header: str, cells: Sequence[str], mark: str) -> dict[str, Meaning] | None:
    """Where so few cells have `mark` that it may be a slip or a part of a name. None, if it is in common use."""
    counts = Counter(cell for cell in cells if cell not in NO_CLASS)
    parts = {cell: _parts(_ENTITY.sub("", cell), mark) for cell in counts}
    several = [cell for cell in counts if len(parts[cell]) > 1]
    marked, total = sum(counts[cell] for cell in several), counts.total()
    if (
        total < _LEAST_ROWS_TO_JUDGE
        or marked > max(1, _ODD_SHARE * total)
        or not any(mark in _ENTITY.sub("", cell) for cell in counts)
    ):
        return None
    seen = Counter(part for cell in counts for part in set(parts[cell]))
    all_known = bool(several) and all(seen[part] > 1 for cell in several for part in parts[cell])
    if all_known and marked > 1:
        return None
    likely = all_known or (bool(several) and plain(header) in _PLURAL_HEADERS and "" in cells)
    return {"classification": Meaning([header]), "multilabel": Meaning([header], mark, likely)}


def _one_column(header: str, cells: Sequence[str], delimiter: str | None) -> dict[str, Meaning]:
    distinct, plural = set(cells) - set(NO_CLASS), plain(header) in _PLURAL_HEADERS
    one_class = Meaning([header], likely=False)
    if not delimiter and _is_numeric(cells):
        ids, mark = plain(header) in _CLASS_HEADERS, next((one for one in ", " if one in "".join(distinct)), None)
        return {
            "classification": Meaning([header], likely=ids or _is_whole(cells)),
            "regression": Meaning([header], likely=not ids),
            "multilabel": Meaning([header], mark or ",", likely=plural and bool(mark), flags=_is_flags(cells)),
        }
    if not delimiter and distinct and all(map(_LIST.fullmatch, distinct)):
        return {"classification": one_class, "multilabel": Meaning([header], ",")}
    if delimiter:
        return {"classification": one_class, "multilabel": Meaning([header], delimiter)}
    for mark in ";|,":
        if any(mark in cell for cell in distinct) and (odd := _with_odd_cells(header, cells, mark)):
            return odd
        if mark != "," and any(mark in _ENTITY.sub("", cell) for cell in distinct):
            return {"classification": one_class, "multilabel": Meaning([header], mark)}
    # Commas and spaces also occur inside names. They are delimiters only if the parts turn up in other company.
    mark = "," if any("," in cell for cell in distinct) else " "
    seen = Counter(part for cell in distinct for part in set(_parts(cell, mark)))
    shared = {part for part, count in seen.items() if count > 1}
    likely = bool(shared) and (mark == "," or plural)
    certain = likely and mark == "," and (plural or bool(shared & distinct))
    return {
        "classification": Meaning([header], likely=not certain),
        "multilabel": Meaning([header], mark if shared or mark == "," else None, likely),
    }


def _many_columns(columns: Columns) -> dict[str, Meaning]:
    numeric = [header for header, cells in columns.items() if _is_numeric(cells)]
    flags = [header for header, cells in columns.items() if _is_flags(cells)]
    if len(flags) > 1:
        rows = zip(*(columns[header] for header in flags), strict=False)
        one_hot = all(sum(cell.lower() in _YES for cell in row) == 1 for row in rows)
        amounts = [header for header in numeric if header not in flags]
        # Counts of rare things look like flags with a few mistakes.
        if any(cell.lower() not in _YES | _NO | _MINUS_ONE for header in flags for cell in _filled(columns[header])):
            amounts = numeric
        return {
            "multilabel": Meaning(flags, flags=True),
            **({"classification": Meaning(flags, flags=True)} if one_hot else {}),
            **({"regression": Meaning(amounts or numeric, likely=bool(amounts))} if numeric else {}),
        }
    # What is the same for every image is a setting, and would only flatter the mean error.
    numeric = [header for header in numeric if len(set(columns[header])) > 1] or numeric
    if len(numeric) > 1:
        return {"regression": Meaning(numeric)}
    return _one_column(found[0], columns[found[0]], None) if (found := numeric or flags) else {}


def _is_bookkeeping(header: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain(header)) or _IDENTIFIER.search(header))


def says_nothing(headers: Iterable[str]) -> bool:
    """Whether these columns only describe the files, and could not be labels."""
    return all(
        _is_bookkeeping(one) or _IMAGE_SIZE.fullmatch(plain(one)) or _ABOUT_FILE.search(plain(one)) for one in headers
    )


def passed_over(task: str, meaning: Meaning, columns: Columns) -> list[str]:
    """The other columns with numbers in them, where the labels are whichever columns look like labels."""
    if not (task == "regression" or meaning.flags) or plain(meaning.headers[0]) in LABEL_HEADERS:
        return []
    others = (header for header in columns if header not in meaning.headers and not _is_bookkeeping(header))
    return [header for header in others if any(map(_WITH_UNIT.fullmatch, columns[header]))]


def meanings(columns: Columns, label: str | None, options: DataOptions) -> dict[str, Meaning]:
    """The tasks that the columns allow. `label` is the header that is known to hold the labels, if there is one."""
    if len(named := options.columns.get("label", [])) > 1:
        chosen = {header: cells for header, cells in columns.items() if plain(header) in map(plain, named)}
        if len(chosen) < len(named):
            return {}
        found = {task: one for task, one in _many_columns(chosen).items() if len(one.headers) == len(chosen)}
        asked = {"multilabel": Meaning(list(chosen), likely=False, flags=True)}
        return {**asked, "regression": Meaning(list(chosen), likely=not found), **found}
    others = {
        header: cells
        for header, cells in columns.items()
        if header != label and not (_is_bookkeeping(header) or _IMAGE_SIZE.fullmatch(plain(header)))
    }
    wide = {} if named else _many_columns(others)
    if not wide and not named:
        # A table of the images' own sizes is common, so these are targets only on request.
        sizes = [header for header in columns if _IMAGE_SIZE.fullmatch(plain(header)) and _is_numeric(columns[header])]
        wide = {"regression": Meaning(sizes, likely=False)} if sizes else {}
    if label is None:
        return wide
    unasked = {"regression": wide.get("regression", Meaning([label]))._replace(likely=False)}
    return unasked | _one_column(label, columns[label], options.delimiter)


def _flagged(headers: list[str], columns: Columns) -> Callable[[Row], list[str] | None]:
    # Where no cell says no, -1 does, or else an empty one.
    written = {cell.lower() for header in headers for cell in set(columns[header])}
    says_no = written & _NO or written & _MINUS_ONE

    def names(row: Row) -> list[str] | None:
        for header, cell in row.cells.items():
            if cell and cell.lower() not in _YES and cell.lower() not in says_no:
                raise InputError(f"{row.place}: {header} is {cell!r}, which says neither yes nor no. Write 1 or 0.")
        if says_no and (empty := [header for header in headers if not row.cells[header]]):
            if len(empty) == len(headers):
                return None
            raise InputError(f"{row.place}: {some(empty)} is empty, where other rows say 0 or 1. Fill it in.")
        return [header for header in headers if row.cells[header].lower() in _YES]

    return names


def _values(row: Row, headers: list[str], with_commas: list[str]) -> Values | None:
    for header in with_commas:
        if _THOUSANDS.fullmatch(cell := row.cells[header]):
            raise InputError(
                f"{row.place}: beside decimal commas, the point in {cell!r} may mark thousands. Remove it."
            )
    cells = (row.cells[header] for header in headers)
    values = np.array([np.nan if cell.lower() in _NO_NUMBER else parse_number(cell, row.place) for cell in cells])
    return None if np.isnan(values).all() else Values(values)


def read_targets(
    task: str, meaning: Meaning, columns: Columns, rows: Mapping[tuple[str, str | None], list[Row]]
) -> tuple[list[str], dict[tuple[str, str | None], Target]]:
    """The classes, and the target of each (image, split) that has one."""
    headers, targets = meaning.headers, dict[tuple[str, str | None], Target]()
    if task == "regression":
        with_commas = [header for header in headers if any("," in cell for cell in columns[header])]
        for key, its_rows in rows.items():
            for row in its_rows:
                if (values := _values(row, headers, with_commas)) and targets.setdefault(key, values).contradicts(
                    values
                ):
                    raise InputError(f"{row.place}: {key[0]} has other values already. Keep one row for each image.")
        return headers, targets

    def listed(row: Row) -> list[str] | None:
        cell = row.cells[headers[0]]
        if cell in NO_CLASS and (cell or task == "classification"):
            return None
        parts = _parts(cell, meaning.delimiter)
        if len(parts) > 2 and set(parts) <= _YES | _NO:
            raise InputError(f"{row.place}: {cell} does not name its classes. Give each class a column of its own.")
        return parts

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
