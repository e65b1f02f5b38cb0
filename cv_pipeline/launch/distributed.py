"""Starting a training job's ranks, or joining those that torchrun or SLURM started."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from cv_pipeline import ranks
from cv_pipeline.launch.processes import MEETING_PLACE, run_in_processes
from cv_pipeline.parallel import CORES

Result = TypeVar("Result")

_SLURM_NAMES = {
    "RANK": "SLURM_PROCID",
    "LOCAL_RANK": "SLURM_LOCALID",
    "GROUP_RANK": "SLURM_NODEID",
    "WORLD_SIZE": "SLURM_NTASKS",
}


def _under_srun() -> bool:
    # A batch script itself has SLURM_NTASKS too, but is one process and no job step.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and all(
        name in os.environ for name in _SLURM_NAMES.values()
    )


def join_other_ranks() -> None:
    """If a launcher started this process as one of several, meet the others."""
    if "LOCAL_RANK" not in os.environ and _under_srun():
        from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

        slurm = SLURMEnvironment(auto_requeue=False)
        os.environ.update({ours: os.environ[theirs] for ours, theirs in _SLURM_NAMES.items()})
        os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
    if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > ranks.count():
        import torch.distributed

        place = Path(os.environ[MEETING_PLACE], "ranks").as_uri() if MEETING_PLACE in os.environ else "env://"
        # This group carries decisions and scores on the CPU. Gradients get a group of their own on GPUs.
        torch.distributed.init_process_group(
            "gloo", place, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
        )


def sharing_cores(processes: int) -> Mapping[str, str]:
    return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, CORES // processes))}


def _as_rank(work: Callable[[], Result]) -> Result:
    join_other_ranks()
    return work()


def on_each_device(work: Callable[[], Result], count: int) -> Result:
    """Call `work` in this process, or in `count` new ranks where this one is alone and more are wanted."""
    if count == 1 or ranks.count() > 1:
        return work()
    shared = {"WORLD_SIZE": str(count), "GROUP_RANK": "0", **sharing_cores(count)}
    if sys.platform == "linux":
        # Ranks on one machine need no port that others can reach.
        shared |= {name: os.environ.get(name, "lo") for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}
    return run_in_processes(
        partial(_as_rank, work), [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    )
