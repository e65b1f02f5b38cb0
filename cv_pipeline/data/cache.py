"""The cache: entries that are built once, checked whenever they are opened, and evicted when it is full."""

import hashlib
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cv_pipeline.console import say
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.files import OUTPUT_MARKER

_LAYOUT = 3
"""It is part of masks' digests too, which resuming compares. So change an entry's own key when its content changes."""
_KINDS = ("facts", "packs", "features", "parquet")
_ENTRY = re.compile(r"[0-9a-f]{32}(\.\w+)?")
_CHECKSUM = ".checksum"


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


def _folder(cache_dir: Path, name: str) -> Path:
    folder = cache_dir / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OUTPUT_MARKER).touch()
    except OSError as error:
        raise InputError(f"Cannot write to {cache_dir}: {error.strerror}. Give another folder as cache_dir=.") from None
    return folder


def _lock(entry: Path, timeout: float = -1) -> FileLock:
    """Entries share a few lock files, since one cannot safely be deleted."""
    return FileLock(entry.with_name(f"{entry.name[:2]}.lock"), timeout=timeout)


def _files(entry: Path) -> list[Path]:
    return sorted(Path(folder, name) for folder, _, names in os.walk(entry) for name in names if name != _CHECKSUM)


def _checksum(entry: Path) -> bytes:
    value = 0
    for path in _files(entry):
        value = zlib.crc32(os.fsencode(path.relative_to(entry)), value)
        with path.open("rb") as file:
            while block := file.read(2**20):
                value = zlib.crc32(block, value)
    return b"%08x" % value


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / _CHECKSUM).read_bytes() == _checksum(entry)
    except OSError:
        return False


def _remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry, ignore_errors=True)
    else:
        entry.unlink(missing_ok=True)


def cached(cache_dir: Path, kind: str, key: str, build: Callable[[Path], object], needed_bytes: int = 0) -> Path:
    """The folder that `build` has filled, now or before. `key` is a `fingerprint`."""
    assert kind in _KINDS
    entry = _folder(cache_dir, kind) / key
    with _lock(entry):
        if not _is_whole(entry):
            if entry.exists():
                say(f"{entry} is damaged, and is built again.")
            for left_over in (entry, partial := entry.with_suffix(".partial")):
                _remove(left_over)
            if needed_bytes > (free := shutil.disk_usage(entry.parent).free):
                raise RunError(
                    f"The cache needs {needed_bytes / 1e9:.1f} GB, but {entry.parent} has {free / 1e9:.1f} GB free. "
                    "Free some space, give another cache_dir, or lower data.size."
                )
            try:
                partial.mkdir()
                build(partial)
                (partial / _CHECKSUM).write_bytes(_checksum(partial))
                partial.rename(entry)
            finally:
                _remove(partial)
        # Its time of last use.
        with suppress(PermissionError):
            os.utime(entry)
    return entry


def remembered(cache_dir: Path, key: str, compute: Callable[[], Any]) -> Any:
    """The result of `compute` as JSON gives it back, computed only the first time for a key."""
    folder = cached(cache_dir, "facts", key, lambda folder: (folder / "facts.json").write_text(json.dumps(compute())))
    return json.loads((folder / "facts.json").read_bytes())


def _in_use_since(leases: Path) -> int:
    """When the oldest command that is still running began, by the file system's clock."""
    starts = []
    for start in leases.glob("*.start"):
        try:
            with FileLock(start.with_suffix(".lock"), timeout=0):
                start.unlink(missing_ok=True)
            start.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            with suppress(FileNotFoundError):
                starts.append(start.stat().st_mtime_ns)
    return min(starts, default=0)


def _evict(cache_dir: Path, most_bytes: float) -> None:
    """The entries that were used longest ago, but none that was used since a running command began."""
    ours = (cache_dir / kind for kind in _KINDS if (cache_dir / kind / OUTPUT_MARKER).exists())
    entries = []
    for entry in (one for folder in ours for one in folder.iterdir() if _ENTRY.fullmatch(one.name)):
        with suppress(FileNotFoundError):
            size = sum(file.stat().st_size for file in (_files(entry) if entry.is_dir() else [entry]))
            entries.append((entry.stat().st_mtime_ns, size, entry))
    excess, since = sum(size for _, size, _ in entries) - most_bytes, _in_use_since(cache_dir / "leases")
    for used, size, entry in sorted(entries):
        if excess <= 0 or used >= since:
            return
        with suppress(Timeout, OSError), _lock(entry, timeout=0):
            if entry.stat().st_mtime_ns < since:
                _remove(entry)
                excess -= size


@contextmanager
def using_cache(cache_dir: Path, most_bytes: float) -> Iterator[None]:
    """No process evicts what is opened inside the block. At its end, the cache is cut down to `most_bytes`."""
    start = _folder(cache_dir, "leases") / f"{secrets.token_hex(8)}.start"
    try:
        with FileLock(start.with_suffix(".lock"), thread_local=False):
            start.touch()
            try:
                yield
            finally:
                with suppress(OSError):
                    _evict(cache_dir, most_bytes)
    finally:
        for file in (start, start.with_suffix(".lock")):
            with suppress(OSError):
                file.unlink()
