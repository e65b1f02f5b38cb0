"""Reading users' text files, and writing ours so that they are whole or absent."""

import csv
import hashlib
import io
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TextIO

from cv_pipeline.errors import InputError

OUTPUT_MARKER = ".cv-pipeline"
"""A file by this name marks a folder as our own output, which is never read as data."""


_MOST_BYTES = {".xml": 50_000_000, ".yaml": 5_000_000, ".yml": 5_000_000}
_MOST_OTHER_BYTES = 3_000_000_000


def read_bytes(path: Path) -> bytes:
    """A label file's content."""
    limit = _MOST_BYTES.get(path.suffix.lower(), _MOST_OTHER_BYTES)
    try:
        if path.stat().st_size > limit:
            raise InputError(
                f"{path} is over the limit of {limit / 1e6:,.0f} MB for such a file. Split it, or move it away."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_start(path: Path, count: int = 4096) -> str:
    """Enough of a file to tell its format. Without NULs, so that UTF-16 is told too, and refused when it is read."""
    try:
        with path.open(encoding="utf-8-sig", errors="ignore") as file:
            return file.read(count).replace("\0", "")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def parse_json(text: str, origin: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON ({error}). Mend it or export it again.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        with scratch.open("ab") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    write_text(path, text.getvalue())


def spreadsheet_text(cell: str) -> str:
    """Text for a CSV cell, with an apostrophe before anything that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


@contextmanager
def json_list(file: TextIO) -> Iterator[Callable[[object], object]]:
    """Gives a function that adds an item. The list is closed also if the block fails."""
    separators = chain(["\n"], repeat(",\n"))
    file.write("[")
    try:
        yield lambda item: file.write(next(separators) + json.dumps(item))
    finally:
        file.write("\n]\n")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
