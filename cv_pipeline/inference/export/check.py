"""Comparing an export with the network that it came from, and timing it."""

import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cv_pipeline.data.sources.scenes import SHAPES, draw_scene
from cv_pipeline.errors import RunError
from cv_pipeline.images import Pixels
from cv_pipeline.inference.backends import Backend, split_outputs
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.parallel import chunks
from cv_pipeline.resizing import PAD_GREY
from cv_pipeline.targets import Decoding, Outputs
from cv_pipeline.targets.instances import MIN_SCORE

_TOLERANCE = 1e-3
_BOX_TOLERANCE = 0.1
_BORDERLINE_SHARE = 0.02
"""Rounding decides ties between classes and overlaps at the NMS limit, so this share of pixels or boxes may differ."""


def _boxes_differ(ours: Outputs, theirs: Outputs) -> float:
    """The share of boxes that have no twin on the other side."""
    twins: Any = np.ones((len(ours["scores"]),) * 2, bool)
    for name, column in ours.items():
        gaps = np.abs(column[:, None].astype(np.float32) - theirs[name]).reshape(*twins.shape, -1).max(2)
        twins &= gaps < (_TOLERANCE if name == "scores" else _BOX_TOLERANCE)
    floor = max(MIN_SCORE, ours["scores"][-1], theirs["scores"][-1]) * 1.01
    matched = np.concatenate([twins.any(1)[ours["scores"] > floor], twins.any(0)[theirs["scores"] > floor]])
    return float(1 - matched.mean()) if len(matched) else 0.0


def _difference(ours: Outputs, theirs: Outputs, *, blank: bool) -> str | None:
    if {name: one.shape for name, one in ours.items()} != {name: one.shape for name, one in theirs.items()}:
        return "the outputs have other names or shapes"
    if "boxes" in ours:
        # Every cell of a blank image ties with its neighbours, so only the best score is defined.
        if not blank and (share := _boxes_differ(ours, theirs)) > _BORDERLINE_SHARE:
            return f"{share:.0%} of the boxes differ"
        ours, theirs = {"scores": ours["scores"][:1]}, {"scores": theirs["scores"][:1]}
    for name, values in ours.items():
        if name == "keep":
            # It follows from the scores, and one that lies on its threshold may fall either way.
            continue
        if values.dtype.kind != "f":
            if (share := (values != theirs[name]).mean()) > _BORDERLINE_SHARE:
                return f"{share:.0%} of `{name}` differs"
        elif not (gap := np.abs(values - theirs[name]).max()) <= _TOLERANCE * max(1, np.abs(values).max()):
            return f"`{name}` differs by up to {gap:.3g}"
    return None


def check_export(reference: Backend, exported: Backend, card: ModelCard, inputs: Sequence[Pixels] = ()) -> int:
    """Compare on a blank image, generated scenes and `inputs`, in batches of 1 and 3. Returns how many images."""
    rng, size = np.random.default_rng(0), (card.resize.width, card.resize.height)
    scenes = [draw_scene(rng, list(range(len(SHAPES))), (7, 16)).image.resize(size) for _ in range(5)]
    images = np.stack([np.full((*size[::-1], 3), PAD_GREY, np.uint8), *map(np.asarray, scenes), *inputs])
    for rows in ([0], [1], *chunks(range(len(images)), 3)):
        sides = (split_outputs(backend(images[rows], card.decoding)) for backend in (reference, exported))
        for row, ours, theirs in zip(rows, *sides, strict=True):
            if difference := _difference(ours, theirs, blank=row == 0):
                raise RunError(
                    f"The export does not predict what the PyTorch model does ({difference}), so it was not kept."
                )
    return len(images)


def latencies(backends: Sequence[Backend], images: Pixels, decoding: Decoding) -> list[float]:
    """Each one's median seconds for the batch. They take turns, for about half a second each."""
    rounds: list[list[float]] = []
    while len(rounds) < 5 or np.sum(rounds) < 0.5 * len(backends):
        rounds.append([timeit.timeit(partial(backend, images, decoding), number=1) for backend in backends])
    return list(np.median(rounds, axis=0).tolist())
