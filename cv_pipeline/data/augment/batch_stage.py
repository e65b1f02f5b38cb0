"""Augmenting a whole batch on the training device: one resampling and one colour matrix."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.data.batch import Batch, send
from cv_pipeline.data.target_batches import Warp
from cv_pipeline.resizing import PAD_GREY

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True, kw_only=True)
class Augment:
    """The defaults change nothing."""

    zoom: tuple[float, float] = (1.0, 1.0)
    """The range of magnification. Above 1 it crops at a random place; below 1 it pads."""
    stretch: float = 0.0
    """The most that width grows or shrinks against height, as a share."""
    shift: float = 0.0
    """How far the view may pass the picture's edge, as a share of its size."""
    move: float = 1.0
    """The chance that a picture is zoomed, stretched and shifted at all."""
    window: int | None = None
    """The most pixels along a side that the network sees of a picture, round the batch's `centres`."""
    flip_horizontal: float = 0.0
    flip_vertical: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0

    @property
    def reach(self) -> float:
        """The widest view, as a multiple of the plain one."""
        return max(1.0, math.sqrt(1 + self.stretch) / self.zoom[0])

    def __call__(self, batch: Batch, height: int, width: int) -> Batch:
        """From the pack's uint8 images to the network's floats of height × width, with the targets following."""
        rng = np.random.default_rng(batch.draw.seed)
        height, width = (min(side, self.window or side) for side in (height, width))
        count, source_height, source_width, _ = batch.images.shape
        source, output = np.array([source_width, source_height]), np.array([width, height])
        origin, step = self._draw_views(rng, batch, source, output)
        # Drawn on the host and sent at once, because each small operation on a GPU costs a launch.
        drawn = np.hstack([origin, step, 2 * origin / source - 1, 2 * step / source, self._draw_colours(rng, count)])
        numbers = send(torch.from_numpy(drawn.astype(np.float32)), batch.images.device)
        origins, steps, grid_origins, grid_steps, mix, offset = numbers.split([2, 2, 2, 2, 9, 1], dim=1)

        grid = sampling_grid(grid_origins, grid_steps, height, width)
        centred = batch.images.permute(0, 3, 1, 2).float().sub_(PAD_GREY)
        sampled = F.grid_sample(centred, grid, align_corners=False)
        coloured = torch.baddbmm(offset[:, :, None], mix.view(-1, 3, 3), sampled.flatten(2)).clamp_(0, 255)
        images = coloured.view(count, 3, height, width).contiguous(memory_format=torch.channels_last)
        warp = Warp(origins, steps, grid)
        return replace(batch, images=images, targets=batch.targets.warped(warp), warp=warp)

    def _draw_views(
        self, rng: np.random.Generator, batch: Batch, source: Integers, output: Integers
    ) -> tuple[Floats, Floats]:
        """(B, 2) origins and steps, as in `Warp`."""
        count, extents = len(batch.extents), batch.extents
        zoom = np.exp(rng.uniform(np.log(self.zoom[0]), np.log(self.zoom[1]), (count, 1)))
        stretch = (1 + self.stretch) ** (rng.uniform(-0.5, 0.5, (count, 1)) * [1, -1])
        plain = source if batch.centres is None else output
        view = plain / (zoom * stretch)
        origin = rng.uniform(-self.shift, self.shift, (count, 2)) * view
        if self.zoom != (1, 1):
            origin += rng.random((count, 2)) * (extents - view)
        moved = rng.random((count, 1)) < self.move
        origin, view = origin * moved, np.where(moved, view, plain)
        if batch.centres is not None:
            origin = np.rint(batch.centres - view / 2).clip(0, np.maximum(0, extents - view))
        flipped = rng.random((count, 2)) < [self.flip_horizontal, self.flip_vertical]
        return origin + flipped * view, np.where(flipped, -view, view) / output

    def _draw_colours(self, rng: np.random.Generator, count: int) -> Floats:
        """(B, 10): a 3×3 matrix for colours measured from PAD_GREY, and an offset."""
        brightness, contrast, saturation = 1 + rng.uniform(-1, 1, (3, count, 1, 1)) * np.reshape(
            [self.brightness, self.contrast, self.saturation], (3, 1, 1, 1)
        )
        mix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        return np.hstack([mix.reshape(count, 9), PAD_GREY * brightness.reshape(count, 1)])


def sampling_grid(origins: Tensor, steps: Tensor, height: int, width: int) -> Tensor:
    """For `grid_sample`, from (B, 2) origins and steps in its coordinates."""
    centres = torch.arange(0.5, max(height, width), device=origins.device)
    along = torch.addcmul(origins[:, :, None], steps[:, :, None], centres)
    return torch.stack(torch.broadcast_tensors(along[:, 0, None, :width], along[:, 1, :height, None]), dim=3)
