"""Picking up a training or a sweep where it stopped."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from cv_pipeline import ranks
from cv_pipeline.commands.compose import Composer
from cv_pipeline.commands.overrides import PATH_KEYS, key_of, literal
from cv_pipeline.commands.request import Request, run_folder
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data.summary import signature
from cv_pipeline.errors import InputError, RunError, Terminated, explained, some
from cv_pipeline.files import OUTPUT_MARKER, write_json
from cv_pipeline.records import Dataset

_MAY_CHANGE = (
    "resume",
    "data.root",
    "cache_dir",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "sweep.trials",
    "sweep.workers",
)


def _note_request(folder: Path, verb: str, request: Request, settings: Settings) -> None:
    """Written first of all, so that a run that is killed before it has a `config.yaml` can be resumed too."""
    composer = request.composer
    paths = [f"{key}={literal(path)}" for key in PATH_KEYS if (path := settings.path(key))]
    note = {
        "verb": verb,
        "overrides": [*(one for one in composer.overrides if key_of(one) not in PATH_KEYS), *paths],
        "config_dirs": [str(one.absolute()) for one in composer.config_dirs],
        "config_name": composer.config_name,
        "config_path": composer.config_path and str(composer.config_path.absolute()),
        "group": request.group,
    }
    write_json(folder / OUTPUT_MARKER, note)


def _noted_request(folder: Path, verb: str, request: Request) -> Request:
    if fixed := [key_of(one) for one in request.composer.overrides if key_of(one) not in _MAY_CHANGE]:
        raise InputError(
            f"resume= continues with the run's own options, so leave out {some(fixed)}. To change them, "
            "start from its model with weights=."
        )
    try:
        note = json.loads((folder / OUTPUT_MARKER).read_bytes())
    except (OSError, ValueError):
        note = {}
    if note.get("verb") != verb:
        raise InputError(f"resume={folder} is not the folder of a `{verb}` run. Give the folder that the run printed.")
    changes = [one for one in request.composer.overrides if key_of(one) != "resume"]
    if (folder / "config.yaml").exists():
        return replace(request, composer=Composer(changes, config_path=folder), group=note["group"])
    config_path = Path(note["config_path"]) if note["config_path"] else None
    composer = Composer(
        [*note["overrides"], *changes], list(map(Path, note["config_dirs"])), note["config_name"], config_path
    )
    return replace(request, composer=composer, group=note["group"])


def _lock(folder: Path, stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or stop it first.") from None
    for left_over in filter(Path.is_file, folder.rglob(".*.partial")):
        left_over.unlink()


@contextmanager
def resumable(request: Request, verb: str) -> Iterator[tuple[Request, Path]]:
    """The request to carry out and its locked folder: a new one, or the one that `resume` names."""
    settings = request.composer.before_task()
    with ExitStack() as stack:
        if resumed := settings.path("resume"):
            folder = resumed
            noted = ranks.from_first(lambda: _noted_request(folder, verb, request))
            request = replace(noted, started=request.started)
            ranks.from_first(lambda: _lock(folder, stack))
        else:
            folder = stack.enter_context(run_folder(settings, verb))
            ranks.from_first(lambda: _lock(folder, stack))
            ranks.from_first(lambda: _note_request(folder, verb, request, settings))
        try:
            with explained():
                yield request, folder
        except (KeyboardInterrupt, Terminated, RunError) as error:
            if not isinstance(error, RunError) or (error.resumable and (folder / "config.yaml").exists()):
                say(f"To continue: cv-pipeline {verb} {shlex.quote(f'resume={folder}')}")
            raise


def hold_to_same_data(folder: Path, dataset: Dataset) -> None:
    """Record what the data is, or refuse it if that differs from what the run began with."""
    now, path = signature(dataset), folder / ".data-signature"
    if any(other != now for other in ranks.gather(now)):
        raise InputError(f"{dataset.root} does not hold the same data on every machine. Copy it again.")

    def compare() -> None:
        if not path.exists():
            write_json(path, now)
        then = json.loads(path.read_bytes())
        if changed := next((part for part in now if now[part] != then[part]), None):
            detail = f", from {then[changed]} to {now[changed]}" if changed == "number of images" else ""
            raise InputError(
                f"The {changed} in {dataset.root} changed since this run began{detail}, so it cannot be resumed. "
                "Restore the data, or start a new run from its model with weights=."
            )

    ranks.from_first(compare)
