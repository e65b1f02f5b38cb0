"""An anomaly detector: each patch's distance to the nearest of a fixed number of typical good patches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.errors import InputError
from cv_pipeline.nets.segmenter import Segmenter
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.nets.vit_encoder import PatchEncoder
from cv_pipeline.ops.torch_clusters import distances, distances_in_steps, k_means
from cv_pipeline.targets import Decoding

_VARIANCE_FLOOR = 0.01
_OUTLIER_SHARE, _WITNESSES = 0.01, 4096
_STEEPNESS = 6
"""The odds grow with this power of the distance."""
_MOST_CENTRES = 2**14


def _whitening(patches: Tensor) -> Tensor:
    """(C, C), with a floor under the directions that hardly vary."""
    variances, directions = torch.linalg.eigh(patches.cpu().double().T.cov(correction=0))
    whitening: Tensor = directions / (variances + _VARIANCE_FLOOR * variances.mean() + 1e-12).sqrt()
    return whitening


def _without_rim(cells: Tensor) -> Tensor:
    """The outermost cells see zero padding, which is rare and so looks like a defect. Their neighbours stand in."""
    return F.pad(cells[:, :, 1:-1, 1:-1], (1, 1, 1, 1), mode="replicate") if min(cells.shape[2:]) > 4 else cells


class MemoryHead(nn.Module):
    """Each of the encoder's maps has a memory of its own, and their distances are averaged."""

    origin: Tensor
    whitening: Tensor | None
    centres: Tensor
    scales: Tensor

    def __init__(self, channels: list[int], read: list[int], centres: int, *, is_convolutional: bool) -> None:
        super().__init__()
        self.read, self.channels = read, [channels[place] for place in read]
        self.register_buffer("origin", torch.zeros(sum(self.channels)))
        # A few directions, such as brightness, make up most of a convolution's distances, but not of a transformer's.
        self.register_buffer("whitening", torch.eye(sum(self.channels)) if is_convolutional else None)
        self.register_buffer("centres", torch.zeros(centres, sum(self.channels)))
        self.register_buffer("scales", torch.ones(len(read)))

    def patches(self, maps: Sequence[Tensor]) -> Tensor:
        """(B, rows, columns, C) on the grid of the finest map that is read."""
        chosen = [maps[place].float() for place in self.read]
        if self.whitening is not None:
            chosen = [_without_rim(one) for one in chosen]
        grid = chosen[0].shape[2:]
        alike = [one if one.shape[2:] == grid else F.interpolate(one, grid, mode="bilinear") for one in chosen]
        return torch.cat([one.permute(0, 2, 3, 1) for one in alike], 3)

    def _standardised(self, patches: Tensor) -> Tensor:
        return patches - self.origin if self.whitening is None else (patches - self.origin) @ self.whitening

    def fit(self, patches: Tensor, halves: Tensor) -> None:
        """From (N, C) patches of good images in random order, and (N,) booleans that no part has both of.

        Patches with nothing like them in the other half are left out, as they may be of bad images among the good.
        """
        self.origin.copy_(patches.mean(0))
        if self.whitening is not None:
            self.whitening.copy_(torch.block_diag(*map(_whitening, patches.split(self.channels, 1))))
        layers = (patches := self._standardised(patches)).split(self.channels, 1)
        halves = (
            halves if halves.any() and not halves.all() else torch.arange(len(halves), device=halves.device) % 2 == 1
        )
        gaps = patches.new_zeros(len(layers), len(patches))
        for gap, layer in zip(gaps, layers, strict=True):
            for own in (halves, ~halves):
                gap[own] = distances_in_steps(layer[own], layer[~own][:_WITNESSES])
        strangeness = (gaps / gaps.mean(1, keepdim=True)).mean(0)
        limit = strangeness.quantile(1 - _OUTLIER_SHARE)
        kept = patches[strangeness <= limit].split(self.channels, 1)
        self.centres.copy_(torch.cat([k_means(layer.contiguous(), len(self.centres)) for layer in kept], 1))
        # A patch at that limit scores 0.5. Distances to the centres would be far too small on few images.
        self.scales.copy_(limit * gaps.mean(1))

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        with torch.autocast(maps[0].device.type, enabled=False):
            patches = self._standardised(self.patches(maps))
            sides = zip(patches.split(self.channels, 3), self.centres.split(self.channels, 1), strict=True)
            gaps = torch.stack([distances(*pair) for pair in sides], 3)
            logits = _STEEPNESS * (gaps / self.scales).mean(3).log()
        return torch.stack([torch.zeros_like(logits), logits], 1)


class PatchMemory(Segmenter):
    task = "anomaly"
    output_names = ("logits",)
    own_output_dimensions = None
    transformer_class = PatchEncoder
    head: MemoryHead

    def build_head(
        self, channels: list[int], strides: list[float], architecture: Architecture, centres: int = 1024
    ) -> nn.Module:
        if type(centres) is not int or not 8 <= centres <= _MOST_CENTRES:
            raise InputError(f"model.options.centres must be a whole number from 8 to {_MOST_CENTRES}.")
        is_transformer = isinstance(self.encoder, PatchEncoder)
        read = [place for place, stride in enumerate(strides) if is_transformer or stride >= architecture.min_stride]
        return MemoryHead(channels, read or [len(channels) - 1], centres, is_convolutional=not is_transformer)

    def decode(self, raw: Tensor, decoding: Decoding) -> tuple[Tensor, ...]:
        return (self.enlarge(raw),)
