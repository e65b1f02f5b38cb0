"""The feature cache: what a frozen encoder makes of a pack's images, computed once for each of a few fixed views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.console import progress_bar
from cv_pipeline.data.augment.batch_stage import Augment
from cv_pipeline.data.batch import Batch, send
from cv_pipeline.data.cache import cached, fingerprint
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.resizing import PAD_GREY

_ZOOMS = (1.0, 0.8, 0.9, 0.7, 0.85, 0.95, 0.75, 0.65)
_PIXELS_A_STEP, _MOST_IMAGES_A_STEP = 2**18, 16
_HALF_MAX = 65504
_FILE = "features.npy"


@dataclass(frozen=True)
class FrozenEncoder:
    encode: Callable[[Tensor], Tensor]
    """From (B, 3, height, width) floats from 0 to 255."""
    key: str
    """Changes with anything that changes what it gives."""
    covered: tuple[int, int] | None
    """The (width, height) from the input's top left corner that its maps cover. None where places do not matter.

    Such maps are (B, rows, columns, C).
    """
    views: int
    cache_dir: Path


class View(NamedTuple):
    """A picture that is mirrored or not, and shrunk about its centre. No view cuts anything away."""

    flips: tuple[bool, bool] = (False, False)
    zoom: float = 1.0

    @property
    def scale(self) -> tuple[float, float]:
        """From the view's coordinates to the picture's, both from -1 to 1."""
        x, y = ((-1 if flipped else 1) / self.zoom for flipped in self.flips)
        return x, y


def fixed_views(count: int, augment: Augment) -> list[View]:
    """The plain picture first, then the flips that `augment` allows, then all those again at smaller sizes."""
    chances = (augment.flip_vertical, augment.flip_horizontal)
    flips = [(x, y) for y, x in product(*((False, True)[: 1 + (chance > 0)] for chance in chances))]
    zooms = _ZOOMS if augment.zoom != (1, 1) else _ZOOMS[:1]
    return [View(flip, zoom) for zoom, flip in islice(product(zooms, flips), count)]


def _seen_as(images: Tensor, view: View) -> Tensor:
    if view.zoom == 1:
        return images.flip([axis for axis, flipped in zip((3, 2), view.flips, strict=True) if flipped])
    theta = torch.tensor([[view.scale[0], 0, 0], [0, view.scale[1], 0]]).expand(len(images), 2, 3)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images - PAD_GREY, grid, align_corners=False) + PAD_GREY


def _build(pack: Pack, view: View, encoder: FrozenEncoder, folder: Path) -> None:
    images = pack.images()
    step = min(max(1, _PIXELS_A_STEP // (pack.resize.height * pack.resize.width)), _MOST_IMAGES_A_STEP)
    with (folder / _FILE).open("wb") as file, progress_bar("Encoding", len(pack), unit=" images") as bar:
        for start in range(0, len(pack), step):
            pixels = torch.tensor(images[start : start + step]).permute(0, 3, 1, 2).float()
            encoded = encoder.encode(_seen_as(pixels, view)).float().clamp(-_HALF_MAX, _HALF_MAX).half().cpu()
            if not start:
                header = {"descr": "<f2", "fortran_order": False, "shape": (len(pack), *encoded.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(encoded.contiguous().numpy().data)
            bar.update(len(pixels))


def _resampled(maps: Tensor, origins: Tensor, steps: Tensor, shares: Sequence[float]) -> Tensor:
    """(B, rows, columns, C) maps, bilinearly, from (B, 2) origins and steps in cells, to `shares` of their two sides.

    With hundreds of channels, two matrix products take a fifth of the time of `grid_sample`.
    """

    def weights(axis: int) -> Tensor:
        centres = torch.arange(0.5, maps.shape[2 - axis], device=maps.device)
        count = max(1, round(length := len(centres) * shares[axis]))
        wanted = origins[:, axis, None] + steps[:, axis, None] * centres[:count] * (length / count)
        return (1 - (wanted[..., None] - centres).abs()).clamp(min=0)

    return weights(0)[:, None] @ torch.unflatten(weights(1) @ maps.flatten(2), 2, maps.shape[2:])


class FeatureCache:
    """One file of float16 for each view, so that a run with more views shares those of one with fewer."""

    def __init__(self, pack: Pack, views: list[View], encoder: FrozenEncoder) -> None:
        self.views, self.covered, self.arrays = views, encoder.covered, []
        self.size = pack.resize.width, pack.resize.height
        for view in views:
            key = fingerprint([], pack.folder.name, encoder.key, view)
            folder = cached(encoder.cache_dir, "features", key, partial(_build, pack, view, encoder))
            self.arrays.append(np.load(folder / _FILE, mmap_mode="r"))

    def whole(self, view: int) -> Floats:
        return np.array(self.arrays[view], np.float64)

    def _row(self, view: int, row: int) -> NDArray[np.float16]:
        # Read and not mapped, or gigabytes of pages would count as this process's memory.
        array = self.arrays[view]
        values = np.fromfile(array.filename, array.dtype, array[0].size, offset=array.offset + row * array[0].nbytes)
        return values.reshape(array.shape[1:])

    def plain(self, rows: Sequence[int]) -> Tensor:
        """Of the first view."""
        return torch.from_numpy(np.stack([self._row(0, row) for row in rows])).float()

    def _read(self, views: Integers, batch: Batch) -> Tensor:
        rows = np.stack([self._row(view, int(row)) for view, row in zip(views, batch.draw.rows, strict=True)])
        return send(torch.from_numpy(rows), batch.images.device).float()

    def of(self, batch: Batch) -> Tensor:
        """For each image, the features of one of its views. Maps are warped as the image was."""
        merits = np.random.default_rng([2, *batch.draw.seed]).random((len(batch.images), len(self.views)))
        if batch.warp is None or self.covered is None:
            return self._read(merits.argmax(1), batch)
        # A map that is mirrored after encoding still says "left edge" on what is now the right one.
        flipped = (batch.warp.step < 0).cpu().numpy()
        chosen = (merits + (flipped[:, None] == [view.flips for view in self.views]).sum(2)).argmax(1)
        maps = self._read(chosen, batch)
        size, covered = maps.new_tensor(self.size), maps.new_tensor(self.covered)
        scale = maps.new_tensor([self.views[view].scale for view in chosen])
        # From a cell of the output's map to the picture's pixels, to the view's, and to its map's cells.
        origin = ((batch.warp.origin - size / 2) / scale + size / 2) / covered * maps.new_tensor(maps.shape[2:0:-1])
        # A window is not padded, as the whole input is.
        sides = zip(batch.images.shape[:1:-1], self.size, self.covered, strict=True)
        shares = [1 if side == whole else side / padded for side, whole, padded in sides]
        return _resampled(maps, origin, batch.warp.step / scale, shares)
