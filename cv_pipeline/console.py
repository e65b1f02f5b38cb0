"""All that the user sees in the terminal: plain lines, tables and progress bars."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from cv_pipeline import ranks

_MUTED = "CV_PIPELINE_MUTED"
_muted = ContextVar("muted", default=_MUTED in os.environ)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """File and class names may hold terminal escapes or bytes that are no text."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def _is_silent() -> bool:
    return _muted.get() or not ranks.is_first()


@contextmanager
def muted() -> Iterator[None]:
    """Say nothing inside the block, also from the processes that it starts. Other threads go on speaking."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def inherited_by_children() -> dict[str, str]:
    """The variables that make a child process as quiet as its caller."""
    return {_MUTED: "1"} if _muted.get() else {}


def say(text: str) -> None:
    if _is_silent():
        return
    try:
        tqdm.write(printable(text))
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader that has left, such as `head`, should not cost the run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def progress_bar(description: str, total: float | None, **options: Any) -> "tqdm[Any]":
    """A bar that shows only in a terminal, and leaves nothing behind."""
    return tqdm(desc=description, total=total, leave=False, disable=_is_silent() or None, dynamic_ncols=True, **options)


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:,.{3 * (abs(value) < 10_000)}f}"


def counted(count: int, thing: str) -> str:
    """`1 class`, `1,200 images`."""
    return f"{count:,} {thing}" + ("" if count == 1 else "es" if thing.endswith(("s", "x")) else "s")


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns with the first aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
