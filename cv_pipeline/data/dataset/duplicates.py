"""Exact and near duplicates: images that are the same picture, byte for byte, re-encoded or resized."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.images import SKETCH_SIDE, UnreadableImage, cosine_waves, sketches
from cv_pipeline.ops.components import connected_groups
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Sample

_COEFFICIENTS = 4
"""A side of the block of lowest frequencies that candidates are searched by."""
_NEIGHBOURS = 3
_MOST_SKETCH_GAP = 3.0
_MOST_GREY_GAP, _MOST_COLOUR_GAP = 12, 48
"""Grey levels at any 5×5 spot. JPEG at quality 70 stays under 10; frames from a standing car differ by 15 or more."""
_LEAST_DETAIL_MATCH = 0.8
_MOST_VERSIONS = 8
"""More different files than this that all look the same are no copies, but a fixed camera's photos."""


def _candidates(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """Pairs whose sketches nearly agree. A k-d tree gives each image a few, so the work is not quadratic."""
    from scipy.spatial import KDTree

    greys, waves = sketches(sample.header for sample in samples), cosine_waves(_COEFFICIENTS)
    points = (waves @ greys @ waves.T).reshape(len(samples), -1)
    reach = _MOST_SKETCH_GAP * SKETCH_SIDE / 2
    _, nearest = KDTree(points).query(points, _NEIGHBOURS + 1, eps=1, distance_upper_bound=reach)
    first, second = np.repeat(np.arange(len(samples)), _NEIGHBOURS + 1), nearest.ravel()
    pairs = np.unique(
        np.sort(np.column_stack([first, second])[(second < len(samples)) & (first != second)], axis=1), axis=0
    )
    gaps = np.sqrt(np.square(greys[pairs[:, 0]] - greys[pairs[:, 1]]).mean((1, 2)))
    # All plain pictures are close to each other, so the gap is judged against the picture's own contrast.
    allowed = np.minimum(_MOST_SKETCH_GAP, 0.3 + 0.2 * greys[pairs[:, 0]].std((1, 2)))
    return [(i, j) for i, j in pairs[gaps < allowed].tolist() if samples[i].header.has_shape_of(samples[j].header.size)]


def _detail(picture: Image.Image, side: int) -> np.ndarray:
    levels = np.asarray(picture.convert("L").convert("F").resize((side, side), Image.Resampling.BILINEAR))
    return np.concatenate([np.diff(levels, axis=0).ravel(), np.diff(levels, axis=1).ravel()])


def _same_picture(root: Path, first: Sample, second: Sample) -> bool:
    """The fine pattern must match, which tells plain pictures apart. No spot may differ, which tells frames apart."""
    try:
        pictures = [sample.read(root) for sample in (first, second)]
    except UnreadableImage:
        return False
    size = min(picture.size for picture in pictures)
    ours, theirs = (_detail(picture, min(32, max(12, min(size) // 4))) for picture in pictures)
    if ours @ theirs <= _LEAST_DETAIL_MATCH * np.linalg.norm(ours) * np.linalg.norm(theirs):
        return False
    blurred = [picture.resize(size).filter(ImageFilter.BoxBlur(2)) for picture in pictures]
    greys = [picture.convert("L") for picture in blurred]
    colour_gap, grey_gap = (np.max(ImageChops.difference(*pair).getextrema()) for pair in (blurred, greys))
    return bool(grey_gap <= _MOST_GREY_GAP and colour_gap <= _MOST_COLOUR_GAP)


def natural_order(sample: Sample) -> tuple[tuple[str | int, ...], str]:
    """By file name, with 9 before 10. Newer images tend to come later, and so do copies named after their original."""
    parts = re.split(r"([0-9]{1,30})", PurePosixPath(sample.file).stem.casefold())
    return (tuple(int(part) if place % 2 else part for place, part in enumerate(parts)), sample.header.digest)


def with_pictures(samples: list[Sample], root: Path, cache_dir: Path) -> list[Sample]:
    """Give each sample's `picture` the digest of its largest copy, which is most likely the original."""
    ranked = sorted(samples, key=lambda sample: (-sample.header.width * sample.header.height, natural_order(sample)))
    distinct = list({sample.header.digest: sample for sample in ranked}.values())

    def find() -> list[tuple[int, int]]:
        pairs = _candidates(distinct) if distinct else []
        same = map_with_progress(
            lambda pair: _same_picture(root, *(distinct[i] for i in pair)), pairs, "Looking for copies"
        )
        return [pair for pair, is_same in zip(pairs, same, strict=True) if is_same]

    key = fingerprint([], "copies", [one.header.digest for one in distinct], [one.rendering for one in distinct[:1]])
    pairs = remembered(cache_dir, key, find)
    groups = connected_groups(len(distinct), pairs) if pairs else np.arange(len(distinct))
    originals, versions = dict[int, str](), np.bincount(groups)
    picture_of = {
        one.header.digest: originals.setdefault(group, one.header.digest)
        for one, group in zip(distinct, groups.tolist(), strict=True)
        if versions[group] <= _MOST_VERSIONS
    }
    return [one._replace(picture=picture_of.get(one.header.digest, one.header.digest)) for one in samples]
