"""Running a function in several fresh processes that live and die together.

Lightning's own launcher runs the whole command line again in each rank and kills the parent when one fails, which
would end a multirun or a notebook.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from cv_pipeline.console import inherited_by_children
from cv_pipeline.errors import InputError, RunError, explained
from cv_pipeline.files import replacing
from cv_pipeline.process import quiet_libraries, set_up_process

Result = TypeVar("Result")

MEETING_PLACE = "CV_PIPELINE_MEETING_PLACE"
"""The variable that names a folder which the processes share."""

_GRACE_SECONDS = 3


def run_in_processes(
    work: Callable[[], Result], environments: Sequence[Mapping[str, str]], meanwhile: Iterable[object] = ()
) -> Result:
    """Call `work` in a process for each set of variables, and give the first one's result. One failure ends all.

    While they run, this process steps through `meanwhile`.
    """
    steps = iter(meanwhile)
    with tempfile.TemporaryDirectory(prefix="cv-pipeline-") as name:
        folder = Path(name)
        (folder / "work").write_bytes(pickle.dumps(work))
        shared = {
            **os.environ,
            **inherited_by_children(),
            MEETING_PLACE: name,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        children: list[subprocess.Popen[bytes]] = []
        try:
            for number, own in enumerate(environments):
                # In sessions of their own, so that Ctrl-C reaches only the parent, which then ends them all.
                command = [sys.executable, "-P", "-m", __name__, str(number)]
                children.append(
                    subprocess.Popen(command, env={**shared, **own}, stdin=subprocess.PIPE, start_new_session=True)
                )
            while None in (statuses := [child.poll() for child in children]) and not any(statuses):
                if next(steps, None) is None:
                    time.sleep(0.02)
        finally:
            _end(children)
        for number, status in enumerate(statuses):
            if status and not (folder / f"outcome-{number}").exists():
                raise RunError(
                    f"Process {number} of {len(children)} died with status {status}, so the others were stopped."
                )
        outcomes = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("outcome-*"), key=os.path.getmtime)]
        if any(statuses):
            # The earliest is the cause; the later ones only lost their peer.
            raise next(outcome for outcome in outcomes if isinstance(outcome, Exception))
        result: Result = pickle.loads((folder / "outcome-0").read_bytes())
        return result


def _end(children: Sequence["subprocess.Popen[bytes]"]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for child in children:
        child.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))
        child.kill()
        child.communicate()


def _die_with_parent() -> None:
    """Standard input closes when the parent goes, however it goes."""
    # On Windows, importing NumPy hangs while a thread waits on standard input (numpy#24290), so that one is moved.
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _child(number: int) -> int:
    _die_with_parent()
    set_up_process()
    folder = Path(os.environ[MEETING_PLACE])
    outcome: Any
    try:
        with quiet_libraries(), explained():
            outcome = pickle.loads((folder / "work").read_bytes())()
    except (InputError, RunError) as error:
        outcome = error
    except BaseException:
        outcome = RunError(f"Process {number} failed, so the others were stopped:\n{traceback.format_exc()}")
    with replacing(folder / f"outcome-{number}") as scratch:
        scratch.write_bytes(pickle.dumps(outcome))
    return int(isinstance(outcome, Exception))


if __name__ == "__main__":
    sys.exit(_child(int(sys.argv[1])))
