"""Leaving to other programs the cores that they use. torch's threads all wait for one that has to share its core."""

import os
import time
from typing import NamedTuple

import psutil

from cv_pipeline.console import say
from cv_pipeline.parallel import CORES

_LEAST_SECONDS = 1


class Load(NamedTuple):
    """Counters, in seconds."""

    clock: float
    of_others: float

    @classmethod
    def now(cls) -> "Load":
        cores = psutil.cpu_times(percpu=True)
        ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
        used = sum(core.user + core.system for number, core in enumerate(cores) if number in ours)
        return cls(time.monotonic(), used - sum(os.times()[:4]))


def share_cores(since: Load, *, may_vary: bool) -> None:
    """The number of threads changes how sums are rounded, so a run that must repeat exactly is only told."""
    import torch

    seconds, used = (now - then for now, then in zip(Load.now(), since, strict=True))
    busy = round(used / seconds) if seconds >= _LEAST_SECONDS else 0
    if "OMP_NUM_THREADS" in os.environ or (free := max(1, CORES - busy)) >= torch.get_num_threads():
        return
    if may_vary:
        torch.set_num_threads(free)
    remedy = f"so this run takes {free}" if may_vary else f"so OMP_NUM_THREADS={free} would train sooner"
    say(f"Other programs are using {busy} of the {CORES} cores, {remedy}.")
