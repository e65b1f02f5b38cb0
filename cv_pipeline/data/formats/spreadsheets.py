"""CSV and TSV files as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cv_pipeline.errors import InputError, some
from cv_pipeline.files import read_text

IMAGE_HEADERS = (
    "image",
    "filename",
    "file",
    "path",
    "filepath",
    "filepaths",
    "filenames",
    "imagepath",
    "imagename",
    "imagefile",
    "imagefilename",
    "imageid",
    "img",
    "id",
)
SPLIT_HEADERS = ("split", "set", "subset", "partition", "dataset")

SPACED_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?")
"""With spaces of any width between its thousands."""

_MOST_TITLE_ROWS = 10
_LARGEST = 1e30


def plain(header: str) -> str:
    """`Image Path` and `image_path` are the same header."""
    return re.sub(r"[\W_]", "", header.casefold())


def parse_number(text: str, place: str) -> float:
    """A comma marks decimals, unless it could as well mark thousands."""
    written = text.replace("−", "-")
    if SPACED_NUMBER.fullmatch(written):
        written = re.sub(r"\s", "", written).replace(",", ".")
    try:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", written) or "_" in written:
            raise ValueError(written)
        if math.isfinite(number := float(written.replace(",", "."))) and abs(number) < _LARGEST:
            return number
    except ValueError:
        pass
    raise InputError(f"{place}: {text!r} is not one of the plain numbers that are read. Write it like 1234.5.")


def _cell(text: str) -> str:
    # The apostrophe that keeps a spreadsheet from running a formula is no part of the text.
    text = text.replace("&nbsp;", " ").strip()
    return text[1:] if text.startswith(("'-", "'=", "'+", "'@")) else text


class Table(NamedTuple):
    path: Path
    header: list[str]
    text: str
    delimiter: str
    header_line: int
    records: Sequence[tuple[int, list[str]]] | None = None
    """In place of `text`: each row's line and cells, from a file that is no CSV."""

    def column(self, names: Collection[str]) -> int | None:
        """The column of the first of `names` that the table has."""
        headers = list(map(plain, self.header))
        found = next((name for name in map(plain, names) if name in headers), None)
        if found is not None and headers.count(found) > 1:
            raise InputError(f"{self.path} has two columns called {self.header[headers.index(found)]}. Rename one.")
        return None if found is None else headers.index(found)

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each row that is not empty, as wide as the header, with its place for a message."""
        for line, cells in rows_of(self.path, self.text, self.delimiter) if self.records is None else self.records:
            if line > self.header_line and any(cells) and cells != self.header:
                if any(cells[len(self.header) :]):
                    raise InputError(
                        f"{self.path}, line {line} has more cells than the header ({some(self.header)}). "
                        f"Put text with a {self.delimiter!r} in quotes."
                    )
                if any("\n" in cell for cell in cells) and self.text.count('"') % 2:
                    raise InputError(f"{self.path}, line {line}: a quote is left open. Close it.")
                yield f"{self.path}, line {line}", cells + [""] * (len(self.header) - len(cells))

    def line_of(self, place: str) -> str:
        return place.removeprefix(f"{self.path}, ")

    def listed(self, cells: Sequence[str], columns: Iterable[int]) -> str:
        """Some cells of a row with their headers, for a message."""
        return f"[{', '.join(f'{self.header[column]} {cells[column]}' for column in columns)}]"


def rows_of(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, list(map(_cell, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def read_table(path: Path, image_headers: Collection[str] = IMAGE_HEADERS) -> Table | None:
    """The header is the first row that names an image column and another. None, if there is no such row."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save it as CSV in UTF-8.")
    text, wanted = read_text(path), set(map(plain, image_headers))
    for delimiter in ",;\t|":
        for line, cells in islice(rows_of(path, text[:100_000], delimiter), _MOST_TITLE_ROWS):
            if wanted & set(map(plain, cells)) and sum(map(bool, cells)) > 1:
                return Table(path, cells, text, delimiter, line)
    return None
