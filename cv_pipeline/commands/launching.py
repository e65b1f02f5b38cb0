"""Starting a training job's ranks, or joining those that torchrun or SLURM started."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from cv_pipeline import ranks
from cv_pipeline.commands.processes import MEETING_PLACE, run_in_processes
from cv_pipeline.commands.settings import Settings
from cv_pipeline.errors import InputError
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


def local_devices(settings: Settings) -> list[int]:
    """The numbers of the devices to use on this machine."""
    devices = settings["trainer.devices"]
    if devices in ("auto", -1):
        import torch

        return list(range(max(1, torch.cuda.device_count() if settings["trainer.accelerator"] != "cpu" else 1)))
    if isinstance(devices, list) and devices and all(type(number) is int and number >= 0 for number in devices):
        return devices
    if type(devices) is not int or not 1 <= devices <= 256:
        raise settings.refuse("trainer.devices", "a count, a list of GPU numbers such as [0,2], or auto")
    return list(range(devices))


def settle_devices(settings: Settings) -> list[int]:
    """This machine's devices. A launcher's own counts stand in for options that were left at 1."""
    devices, nodes = local_devices(settings), settings.integer("trainer.num_nodes", 1)
    if ranks.count() == 1:
        if nodes > 1:
            raise InputError(
                f"trainer.num_nodes={nodes} needs torchrun or srun to start the processes. See docs/devices.md."
            )
        return devices
    machines = ranks.gather(os.environ.get("GROUP_RANK", "0"))
    started = (len(set(machines)), ranks.count() // len(set(machines)))
    if settings["trainer.devices"] == 1:
        devices = list(range(started[1]))
    if len(devices) != started[1] or nodes not in (1, started[0]) or len(set(map(machines.count, machines))) > 1:
        raise InputError(
            f"{ranks.count()} processes were started on {started[0]} machines, which does not fit trainer.devices="
            f"{settings['trainer.devices']} and trainer.num_nodes={nodes}. Start one process for each device, "
            "as many on each machine."
        )
    return devices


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
