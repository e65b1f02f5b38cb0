"""Starting a training job's ranks, or joining those that torchrun or SLURM started."""

import atexit
import importlib
import os
import socket
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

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


def _slurm_port() -> int:
    """Below the ports that Linux hands out. Steps of one job may run on a node at the same time."""
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    return 15_000 + (101 * job + step) % 15_000


def _address_towards(host: str) -> str:
    """This machine's own, on the route to `host`. Nothing is sent."""
    family, *_, place = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(place)
        return str(probe.getsockname()[0])


def _interface_to_others(store: Any, rank: int, count: int) -> str | None:
    """gloo would go by the host's name, which on many machines means the loopback or the wrong network."""
    import psutil

    own = _address_towards(os.environ["MASTER_ADDR"])
    if rank == count - 1:
        store.set("last address", own)
    if os.environ.get("GROUP_RANK", "0") == "0":
        own = _address_towards(store.get("last address").decode())
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, addresses in interfaces if any(one.address == own for one in addresses)), None)


def join_other_ranks() -> None:
    """If a launcher started this process as one of several, meet the others."""
    if "LOCAL_RANK" not in os.environ and _under_srun():
        from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

        os.environ.update({ours: os.environ[theirs] for ours, theirs in _SLURM_NAMES.items()})
        os.environ.setdefault("MASTER_PORT", str(_slurm_port()))
        os.environ.update(MASTER_ADDR=SLURMEnvironment(auto_requeue=False).main_address)
    if "LOCAL_RANK" not in os.environ or (count := int(os.environ.get("WORLD_SIZE", 1))) <= ranks.count():
        return
    distributed, rank = importlib.import_module("torch.distributed"), int(os.environ["RANK"])
    if MEETING_PLACE in os.environ:
        store = distributed.FileStore(os.path.join(os.environ[MEETING_PLACE], "ranks"), count)
    else:
        store = distributed.PrefixStore("cv-pipeline", next(distributed.rendezvous("env://", rank, count))[0])
        if interface := _interface_to_others(store, rank, count):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # This group carries decisions and scores on the CPU. Gradients and BatchNorm get a group of their own on GPUs.
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=count)
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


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
