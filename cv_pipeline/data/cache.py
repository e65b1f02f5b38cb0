"""Keys and small results in the cache folder."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cv_pipeline.errors import InputError
from cv_pipeline.files import OUTPUT_MARKER, write_text

_LAYOUT = 3
"""Raise this when the same files would give other cached bytes."""


def fingerprint(files: Iterable[Path | str], *options: object) -> str:
    """Changes with the options and with any file's path, size, mtime or ctime."""
    digest = hashlib.sha256(repr((_LAYOUT, options)).encode())
    for file in files:
        try:
            status = os.stat(file)
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:
            state = (0, 0, 0)
        digest.update(ascii((str(file), state)).encode())
    return digest.hexdigest()[:32]


def cache_folder(cache_dir: Path, name: str) -> Path:
    folder = cache_dir / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OUTPUT_MARKER).touch()
    except OSError as error:
        raise InputError(f"Cannot write to {cache_dir}: {error.strerror}. Give another folder as cache_dir=.") from None
    return folder


def remembered(cache_dir: Path, key: str, compute: Callable[[], Any]) -> Any:
    """The result of `compute` as JSON gives it back, computed only the first time for a key."""
    file = cache_folder(cache_dir, "facts") / f"{key}.json"
    if not file.exists():
        write_text(file, json.dumps(compute()))
    return json.loads(file.read_bytes())
