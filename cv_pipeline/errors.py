"""Failures that are explained in one message instead of a traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """The user's input is at fault. The message names the file or key, and the remedy."""


class RunError(RuntimeError):
    """Work had to stop for a known reason. The message names the remedy."""

    def __init__(self, message: str, resumable: bool = False) -> None:
        super().__init__(message)
        self.resumable = resumable


class Terminated(BaseException):
    """What SIGTERM raises, as Ctrl-C raises KeyboardInterrupt."""


@contextmanager
def explained() -> Iterator[None]:
    """Explain a full disk or an overlong path, wherever it is met."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"The path {str(error.filename)[:80]}… is too long for the file system.") from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"The disk is full ({error.strerror}). Free some space, or use another run_dir or cache_dir.",
            resumable=True,
        ) from None


def some(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    first = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(first[:limit]) + (", …" if len(first) > limit else "")
