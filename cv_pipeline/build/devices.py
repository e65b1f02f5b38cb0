"""Which of this machine's devices a run uses."""

import os
import shutil

from cv_pipeline import ranks
from cv_pipeline.config.section import refusal
from cv_pipeline.config.sections import Trainer
from cv_pipeline.errors import InputError


def gpu_count(trainer: Trainer) -> int:
    import torch

    return torch.cuda.device_count() if trainer.accelerator != "cpu" else 0


def idle_gpus(trainer: Trainer) -> int:
    """How many the run may spread over, if the user has not said. torch is imported only where there can be any."""
    is_open = trainer.devices is None and ranks.count() == 1 and shutil.which("nvidia-smi") is not None
    return gpu_count(trainer) if is_open else 0


def _asked_for(trainer: Trainer) -> list[int]:
    devices = 1 if trainer.devices is None else trainer.devices
    if devices in ("auto", -1):
        return list(range(max(1, gpu_count(trainer))))
    if isinstance(devices, list) and devices and all(type(number) is int and number >= 0 for number in devices):
        return devices
    if type(devices) is not int or not 1 <= devices <= 256:
        raise refusal("trainer.devices", devices, "a count, a list of GPU numbers such as [0,2], or auto")
    return list(range(devices))


def local_devices(trainer: Trainer) -> list[int]:
    """Their numbers. A launcher's own counts stand in for options that were left open, or at 1."""
    devices, nodes = _asked_for(trainer), trainer.num_nodes
    if ranks.count() == 1:
        if nodes > 1:
            raise InputError(
                f"trainer.num_nodes={nodes} needs torchrun or srun to start the processes. See docs/devices.md."
            )
        return devices
    machines = ranks.gather(os.environ.get("GROUP_RANK", "0"))
    started = (len(set(machines)), ranks.count() // len(set(machines)))
    if trainer.devices in (None, 1):
        devices = list(range(started[1]))
    if len(devices) != started[1] or nodes not in (1, started[0]) or len(set(map(machines.count, machines))) > 1:
        raise InputError(
            f"{ranks.count()} processes were started on {started[0]} machines, which does not fit trainer.devices="
            f"{trainer.devices} and trainer.num_nodes={nodes}. Start one process for each device, "
            "as many on each machine."
        )
    return devices
