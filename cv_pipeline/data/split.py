"""Making the splits that a data set lacks."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from cv_pipeline.records import Sample


def _lot(digest: str, seed: int) -> float:
    """An image's place in [0, 1). It follows from its bytes, so copies, renames and new neighbours change nothing."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{digest}".encode()).digest()[:8]) / 2**64


def _strata(samples: list[Sample]) -> list[list[str]]:
    """The distinct images' digests, grouped by the rarest class in each."""
    classes = {sample.header.digest: list(sample.target.counts()) for sample in samples}
    images_with = Counter(index for present in classes.values() for index in present)
    strata = defaultdict(list)
    for digest, present in classes.items():
        strata[min(present, key=lambda index: (images_with[index], index), default=None)].append(digest)
    return list(strata.values())


def _how_many(drawn: int, size: int, share: float) -> int:
    """The draw stands unless it is below half or above twice the share, which happens only to small classes."""
    return max(min(drawn, math.ceil(2 * share * size)), math.ceil(share * size / 2)) if size >= 3 else drawn


def make_splits(samples: list[Sample], shares: Mapping[str, float], seed: int) -> list[Sample]:
    """Put samples without a split into train, and draw "val" and "test" from train at their `shares`."""
    pool = [sample for sample in samples if sample.split in (None, "train")]
    moved: dict[str, str] = {}
    for stratum in _strata(pool):
        lots = sorted((_lot(digest, seed), digest) for digest in stratum)
        # The two draw from opposite ends, so that one's share does not move the other's images.
        for split, candidates in (("val", lots), ("test", [(1 - lot, digest) for lot, digest in reversed(lots)])):
            if share := shares.get(split):
                free = [digest for _, digest in candidates if digest not in moved][:-1]
                count = _how_many(sum(lot < share for lot, _ in candidates), len(stratum), share)
                moved |= dict.fromkeys(free[:count], split)
    return [
        sample._replace(split=moved.get(sample.header.digest, "train")) if sample.split in (None, "train") else sample
        for sample in samples
    ]
