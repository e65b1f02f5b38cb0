"""The strategy that puts this process on its device, alone or as one rank of several."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from cv_pipeline import ranks
from cv_pipeline.errors import InputError
from cv_pipeline.nets.network import Network, tensors_in
from cv_pipeline.training.sync_batchnorm import SyncBatchNorm


class _WithoutGradients(DDPStrategy):
    """DDP refuses a module that has no gradients to share. Such a module merges what its ranks find by itself."""

    def configure_ddp(self) -> None:
        pass


def _has_unused_parameters(network: Network) -> bool:
    """DDP must be told of them, but looking for them in every step makes the host wait for the GPU."""
    raw = network.eval()(torch.zeros(1, 3, *network.size))
    network.train()
    outputs = [one.sum() for one in tensors_in(raw) if one.requires_grad]
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return any(gradient is None for gradient in torch.autograd.grad(outputs, trained, allow_unused=True))


def _own_gpus(numbers: Sequence[int]) -> Sequence[int]:
    if ranks.count() > 1 and torch.cuda.device_count() == 1 and "SLURM_PROCID" in os.environ:
        # SLURM may show each task only its own GPU.
        return [0] * len(numbers)
    if max(numbers) >= torch.cuda.device_count():
        raise InputError(
            f"trainer.devices asks for GPU {max(numbers)}, counting from 0, "
            f"but this machine has {torch.cuda.device_count()}."
        )
    return numbers


def _gradient_group(numbers: Sequence[int]) -> Any:
    """NCCL refuses two ranks on one GPU, where the job's own gloo group still works."""
    own = torch.cuda.get_device_properties(numbers[int(os.environ["LOCAL_RANK"])])
    is_shared = len(set(ranks.gather(str(own.uuid)))) < ranks.count()
    return None if is_shared else torch.distributed.new_group(backend="nccl")


def placement(kind: torch.device, numbers: Sequence[int], network: Network, *, sync_batchnorm: bool) -> dict[str, Any]:
    """The Trainer's arguments for this machine's devices of `kind`."""
    numbers = _own_gpus(numbers) if kind.type == "cuda" else numbers
    if ranks.count() == 1:
        return {
            "devices": list(numbers) if kind.type == "cuda" else 1,
            "num_nodes": 1,
            "plugins": [LightningEnvironment()],
        }
    if kind.type == "mps":
        raise InputError("MPS trains on one device only. Use trainer.devices=1, or trainer=ddp_cpu.")
    if sync_batchnorm and kind.type != "cuda":
        raise InputError("torch can share BatchNorm's statistics only between GPUs. Leave out trainer.sync_batchnorm.")

    group = _gradient_group(numbers) if kind.type == "cuda" else None
    learns = any(parameter.requires_grad for parameter in network.parameters())
    strategy = (DDPStrategy if learns else _WithoutGradients)(
        parallel_devices=[torch.device("cuda", number) if kind.type == "cuda" else kind for number in numbers],
        cluster_environment=TorchElasticEnvironment(),
        process_group=group,
        find_unused_parameters=learns and _has_unused_parameters(network),
        # It would happen inside a forward pass, which a rank without validation images never makes.
        broadcast_buffers=False,
    )
    return {
        "strategy": strategy,
        "devices": "auto",
        "num_nodes": ranks.count() // len(numbers),
        "use_distributed_sampler": False,
        "plugins": [SyncBatchNorm(group)] if sync_batchnorm else [],
    }
