"""A few training images that stand for all, with their labels as numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.records import Sample
from cv_pipeline.targets import Target
from cv_pipeline.targets.values import Values

_FEWEST_OF_A_CLASS = 6


def representative_rows(samples: Sequence[Sample], count: int) -> list[int]:
    """About `count` of them, as many of each class. Of very many classes, only some are taken."""
    rows = sorted(range(len(samples)), key=lambda row: (samples[row].header.digest, samples[row].window or ()))
    present = {row: samples[row].target.counts().keys() or {-1} for row in rows}
    totals = Counter(label for labels in present.values() for label in labels)
    wanted = [label for label, total in totals.items() if total > 1][: max(2, count // _FEWEST_OF_A_CLASS)]
    quota, chosen = Counter(dict.fromkeys(wanted, count // max(1, len(wanted)))), []
    if isinstance(samples[0].target, Values) or not wanted:
        return sorted(rows[:count])
    for row in rows:
        if any(quota[label] > 0 for label in present[row]):
            quota.subtract(iter(present[row]))
            chosen.append(row)
    return sorted(chosen)


def as_columns(targets: Sequence[Target]) -> Floats:
    """(N, T) whole-image labels: standardised values, or 0 and 1 for each class that occurs."""
    if values := [one.values for one in targets if isinstance(one, Values)]:
        table = np.ma.masked_invalid(values)
        return np.asarray(((table - table.mean(0)) / table.std(0)).filled(0))
    labels = sorted({label for one in targets for label in one.counts()})
    return np.array([[label in one.counts() for label in labels] for one in targets], np.float64)
