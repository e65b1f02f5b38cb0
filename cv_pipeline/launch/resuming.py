"""Picking up a training or a sweep where it stopped."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from cv_pipeline import ranks
from cv_pipeline.build.dataset import holding_cache
from cv_pipeline.build.usage import for_verb
from cv_pipeline.config.overrides import key_of
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import keys_that
from cv_pipeline.console import say
from cv_pipeline.data.dataset.summary import TEACHING, signature
from cv_pipeline.errors import InputError, RunError, Terminated, explained, some
from cv_pipeline.files import OUTPUT_MARKER, write_json
from cv_pipeline.launch.run_folder import run_folder
from cv_pipeline.records import Dataset


def _stored_request(folder: Path, verb: str) -> Request:
    try:
        note = json.loads((folder / OUTPUT_MARKER).read_bytes())
    except (OSError, ValueError):
        note = {}
    if note.get("verb") != verb:
        raise InputError(f"resume={folder} is not the folder of a `{verb}` run. Give the folder that the run printed.")
    if (folder / "config.yaml").exists():
        return Request(config_path=folder, group=note["group"])
    return Request.from_json(note)


def _changes(request: Request) -> list[str]:
    if fixed := [key for key in map(key_of, request.overrides) if key not in keys_that("may_change_on_resume")]:
        raise InputError(
            f"resume= continues with the run's own options, so leave out {some(fixed)}. To change them, "
            "start from its model with weights=."
        )
    return [one for one in request.overrides if key_of(one) != "resume"]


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
    request = for_verb(request, verb)
    with ExitStack() as stack:
        if resumed := request.config.resume:
            folder, changes = resumed, _changes(request)
            stored = ranks.from_first(lambda: _stored_request(folder, verb))
            splits = next(folder.glob("splits.csv" if verb == "train" else "*/splits.csv"), None)
            request = replace(
                stored.with_overrides(*changes),
                started=request.started,
                owns_process=request.owns_process,
                earlier_splits=splits,
            )
            ranks.from_first(lambda: _lock(folder, stack))
        else:
            folder = stack.enter_context(run_folder(request.config.run_dir, verb))
            ranks.from_first(lambda: _lock(folder, stack))
            # First of all, so that a run that is killed before it has a `config.yaml` can be resumed too.
            ranks.from_first(lambda: write_json(folder / OUTPUT_MARKER, {"verb": verb, **request.to_json()}))
        try:
            with explained(), holding_cache(request.config):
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
        if changed := next((part for part in now | then if now.get(part) != then.get(part)), None):
            detail = f", from {then[changed]} to {now[changed]}" if changed == "number of images" else ""
            raise InputError(
                f"The {changed}{f' in {dataset.root}' * (changed != TEACHING)} changed since this run began{detail}, "
                "so it cannot be resumed. Restore the data, or start a new run from its model with weights=."
            )

    ranks.from_first(compare)
