"""A command's folder, and what the command gives back."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from cv_pipeline import ranks
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.files import OUTPUT_MARKER

TIME_FILE = "time.json"


@dataclass(frozen=True)
class Run:
    """A finished command."""

    folder: Path
    metrics: dict[str, Any] = field(default_factory=dict)
    """The content of `metrics.json`, after `train` and `evaluate`."""
    dataset: dict[str, Any] = field(default_factory=dict)
    """The content of `dataset.json`."""
    weights: Path | None = None
    """The model file written, after `train` and `export`."""


def claim_folder(wanted: Path | None, name: str) -> Path:
    """An empty folder that no other run can take. Without a wish, a new one under runs/."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    fresh = (Path(f"runs/{stamp}_{name}{f'-{n}' if n > 1 else ''}").absolute() for n in itertools.count(1))
    for folder in [wanted] if wanted else fresh:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                (folder / OUTPUT_MARKER).touch(exist_ok=False)
                return folder
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Give another folder as run_dir=.") from None
    raise InputError(
        f"run_dir={wanted} is not an empty folder, and nothing is ever overwritten. Give a new one, "
        "or continue its run with resume=."
    )


@contextmanager
def run_folder(wanted: Path | None, verb: str) -> Iterator[Path]:
    """The run's folder. If the command fails before it has written anything, the folder is free again."""
    existed = wanted is not None and wanted.exists()
    folder = ranks.from_first(lambda: claim_folder(wanted, verb))
    try:
        yield folder
    except Exception:
        with suppress(OSError):
            if ranks.is_first() and {file.name for file in folder.iterdir()} <= {OUTPUT_MARKER, ".lock"}:
                for file in list(folder.iterdir()):
                    file.unlink()
                if not existed:
                    folder.rmdir()
        raise


def announce(folder: Path, *names: str) -> None:
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    say("\n".join(["Wrote", *(f"  {shown / name}" for name in names if (folder / name).exists())]))
