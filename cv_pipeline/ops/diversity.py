"""Choosing a few rows that stand for many."""

import numpy as np

from cv_pipeline.arrays import Floats, Integers

_ROUNDS, _TRIES = 10, 8


def _clusters(vectors: Floats, count: int, rng: np.random.Generator) -> tuple[Integers, Floats]:
    """Spherical k-means from a greedy k-means++ start: each unit vector's cluster, and its cosine with the centre."""
    starts, gaps = [], np.ones(len(vectors))
    for _ in range(count):
        tried = rng.choice(len(vectors), _TRIES, p=gaps / gaps.sum())
        left = np.minimum(gaps, (1 - vectors[tried] @ vectors.T).clip(min=1e-9))
        starts.append(tried[best := left.sum(1).argmin()])
        gaps = left[best]
    centres = vectors[starts]
    for _ in range(_ROUNDS):
        cosines = vectors @ centres.T
        np.add.at(centres := 1e-6 * centres, nearest := cosines.argmax(1), vectors)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12
    return nearest, cosines.max(1)


def representatives(features: Floats, count: int, merits: Floats | None, seed: int) -> tuple[Integers, Integers]:
    """One row from each of `count` clusters: that of the highest merit or, without any, the most typical.

    Also gives the sizes of their clusters. The highest merits come first, or else the largest clusters.
    """
    centred = (features - features.mean(0)).astype(np.float32)
    vectors = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)
    cluster, closeness = _clusters(vectors, min(count, len(vectors)), np.random.default_rng(seed))
    sizes = np.bincount(cluster)[cluster]
    order = np.argsort(-(sizes + closeness / 2 if merits is None else merits), kind="stable")
    is_first = np.isin(np.arange(len(order)), np.unique(cluster[order], return_index=True)[1])
    # Where some cluster has stayed empty, the next best fill up.
    rows = np.concatenate([order[is_first], order[~is_first]])[:count]
    return rows, sizes[rows]
