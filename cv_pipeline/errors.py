"""Failures that are explained in one message instead of a traceback."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """The user's input is at fault. The message names the file or key, and the remedy."""


class RunError(RuntimeError):
    """Work had to stop for a known reason. The message names the remedy."""


def some(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    first = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(first[:limit]) + (", …" if len(first) > limit else "")
