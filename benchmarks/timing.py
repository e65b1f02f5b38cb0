"""Running a command for its wall time and its peak memory."""

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

# A child's peak starts from its parent's size, so a small process stands between the two.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(f"\\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}")
sys.exit(status)
"""


class Took(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident size of its largest process."""
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


def cv_pipeline_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "cv_pipeline", *map(str, arguments)]


def timed(command: Sequence[str]) -> Took:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *command], capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return Took(seconds, int(peak) / 1e9, output)
