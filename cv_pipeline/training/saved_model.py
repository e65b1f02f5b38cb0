"""The model as its file has it, and the proof that this is the one that was trained."""

from functools import cached_property
from pathlib import Path

import torch

from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.errors import RunError
from cv_pipeline.inference.model_file import load_network, read_weights
from cv_pipeline.nets.hardware import full_float32
from cv_pipeline.nets.network import Network, OwnCode, evaluating, tensors_in
from cv_pipeline.nets.seeding import borrowed_generator
from cv_pipeline.tasks.fitted import FittedModule

_TOLERANCE = 0.01


class SavedModel:
    def __init__(self, path: Path, module: FittedModule, own: OwnCode, validation: Pack) -> None:
        self.path, self.module, self.own, self.validation = path, module, own, validation

    @cached_property
    def _network(self) -> Network:
        return load_network(self.path, self.module.card, self.own)

    def network(self) -> Network:
        """Built afresh, as `predict` would, and with the file's latest weights."""
        self._network.load_state_dict(read_weights(self.path))
        return self._network

    @torch.no_grad()
    def verify(self) -> None:
        """Right after saving, while the network in training has the file's weights."""
        pack, live = self.validation, self.module.network
        pixels = pack.resize.tile(pack.picture(pack.images(), 0), 0, 0) if pack.resize.tiled else pack.images()[0]
        images, outputs = torch.tensor(pixels)[None].permute(0, 3, 1, 2).float(), []
        for network in (live, self._network):
            with evaluating(network), borrowed_generator(0), full_float32(device := network.mean.device):
                outputs.append([one.float().cpu() for one in tensors_in(network(images.to(device)))])
        for ours, theirs in zip(*outputs, strict=True):
            limit = _TOLERANCE * ours.nan_to_num(0, 0, 0).abs().max().item() + 1e-5 if ours.numel() else 0
            if not torch.allclose(ours, theirs, 0, limit, equal_nan=True):
                raise RunError(
                    f"{self.path} does not predict what the network in training does, so its scores would not hold. "
                    "A callback or a plugin has changed the layers, or the network keeps state outside its state_dict."
                )
