"""The file that names a mask data set's classes: bare names, or names with their values or colours."""

import re
from pathlib import Path
from typing import NamedTuple

from cv_pipeline.data.formats.common import class_name, reading_as
from cv_pipeline.data.formats.names import suffix
from cv_pipeline.data.formats.spreadsheets import plain, read_table
from cv_pipeline.data.formats.tree import NAME_FILES, Tree
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_text

_NAME_HEADERS = ("name", "classname", "class", "label", "labelname")
_COLOUR_HEADERS = (("r", "red"), ("g", "green"), ("b", "blue"))
_VALUE_HEADERS = ("pixelvalue", "value", "id", "classid", "labelid", "index")
_NUMBER = r"\d{1,5}"
_COLOUR = r"\d{1,3}[ ,\t]+\d{1,3}[ ,\t]+\d{1,3}"
_GAP = r"\s*[:,\t ]\s*"
_FORMS = [
    (True, rf"(?P<name>.+?){_GAP}(?P<code>{_COLOUR})(?::.*)?"),
    (True, rf"(?P<code>{_COLOUR}){_GAP}(?P<name>.+)"),
    (False, rf"(?P<code>{_NUMBER}){_GAP}(?P<name>.+)"),
    # No space here, because `grade 1` is a name.
    (False, rf"(?P<name>.+?)\s*[:,\t]\s*(?P<code>{_NUMBER})"),
]


class CodedNames(NamedTuple):
    file: str
    are_colours: bool
    names: dict[int, str]


def given_names(classes: list[str] | None, colours: list[str] | None) -> list[str] | CodedNames | None:
    if colours is None:
        return classes
    if len(set(colours)) != len(classes or ()) or not all(
        re.fullmatch("#?[0-9a-fA-F]{6}", colour) for colour in colours
    ):
        raise InputError("data.colours must give one #rrggbb colour for each name in data.classes.")
    return CodedNames(
        "data.colours", True, {int(colour[-6:], 16): name for colour, name in zip(colours, classes or (), strict=True)}
    )


def listed_names(path: Path) -> list[str]:
    """From a file in which a name's line is its number."""
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in lines:
        raise InputError(
            f"{path}, line {lines.index('') + 1} is blank, so the names after it could be one out. "
            "Remove the line, or write a name there."
        )
    return lines


def _from_json(path: Path, file: str) -> CodedNames:
    with reading_as("class numbers and names", path):
        names = parse_json(read_text(path), path).items()
        return CodedNames(file, False, {int(key): class_name(name, f"class {key}") for key, name in names})


def _by_header(path: Path) -> list[str] | None:
    """A table's rows as `name, R, G, B` or `name, value`, whatever order and other columns it has."""
    table = read_table(path, _NAME_HEADERS)
    for headers in (_COLOUR_HEADERS, [_VALUE_HEADERS]) if table else ():
        assert table is not None
        columns = [column for names in (_NAME_HEADERS, *headers) if (column := table.column(names)) is not None]
        if len(columns) == 1 + len(headers):
            return ["\t".join(cells[column] for column in columns) for _, cells in table.rows()]
    return None


def read_class_file(tree: Tree) -> list[str] | CodedNames | None:
    file = next(iter(tree.named(*NAME_FILES)), None)
    if file is None:
        return None
    tree.claim([file])
    if suffix(file) == ".json":
        return _from_json(tree.root / file, file)
    text = read_text(tree.root / file)
    if file.endswith("label_names.txt") and any(
        read_text(tree.root / one) != text for one in tree.named("label_names.txt")
    ):
        raise InputError(
            f"The label_names.txt files under {tree.root} differ, so a value means another class in each mask. "
            "Give the folder of LabelMe's JSON files instead."
        )
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line.strip(",; \t") and not line.startswith("# ")]
    if is_table := suffix(file) == ".csv":
        if lines and plain(lines[0]) in _NAME_HEADERS and not re.search("[,;\t]", text):
            return listed_names(tree.root / file)[1:]
        lines = _by_header(tree.root / file) or lines
    for are_colours, form in _FORMS:
        matches = [match for line in lines if (match := re.fullmatch(form, line))]
        codes = [[int(number) for number in re.findall(r"\d+", match["code"])] for match in matches]
        if lines and len(matches) == len(lines) and max(map(max, codes)) < (256 if are_colours else 65536):
            keys = [int.from_bytes(bytes(code)) if are_colours else code[0] for code in codes]
            if len(set(keys)) == len(keys):
                return CodedNames(
                    file, are_colours, {key: match["name"] for key, match in zip(keys, matches, strict=True)}
                )
    if is_table or any("\t" in line for line in lines):
        raise InputError(
            f"Each row of {tree.root / file} must hold a class `name`, and its own `value` or `r`, `g`, `b`."
        )
    return [name for name in listed_names(tree.root / file) if name in lines] or None
