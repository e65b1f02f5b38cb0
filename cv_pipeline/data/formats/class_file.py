"""The file that names a mask data set's classes: bare names, or names with their values or colours."""

import csv
import re
from typing import NamedTuple

from cv_pipeline.data.tree import Tree, suffix
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_text

_FILE_NAMES = (
    *("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "label_colors.txt"),
    *("classes.csv", "_classes.csv", "class_dict.csv"),
)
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


def read_class_file(tree: Tree) -> list[str] | CodedNames | None:
    file = next(iter(tree.named(*_FILE_NAMES)), None)
    if file is None:
        return None
    lines = [line.strip() for line in read_text(tree.root / file).splitlines()]
    lines = [line for line in lines if line.strip(",; \t") and not line.startswith("# ")]
    if is_table := suffix(file) == ".csv":
        rows = csv.reader(lines, delimiter=max(",;\t", key="".join(lines).count), skipinitialspace=True)
        # Titles and the header are the rows without a number.
        lines = [
            "\t".join(filter(None, map(str.strip, row)))
            for row in rows
            if any(cell.strip().isdecimal() for cell in row)
        ]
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
        raise InputError(f"Each row of {tree.root / file} must hold a class name and its own value or R, G, B colour.")
    return lines or None
