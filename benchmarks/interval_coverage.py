"""How often the 95% intervals hold the truth, on simulated predictions. See docs/evaluation.md."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cv_pipeline.catalogue import TASKS
from cv_pipeline.scoring.intervals import intervals
from cv_pipeline.scoring.scores import Scores, ScoringOptions
from cv_pipeline.targets import Instances, Label, Mask

CLASSES = ("common", "usual", "rare")
SHARES = (0.6, 0.3, 0.1)
Generator = np.random.Generator


def _label(rng: Generator, skill: float) -> tuple[Label, Label]:
    truth = int(rng.choice(3, p=SHARES))
    return Label(truth if rng.random() < skill else (truth + int(rng.integers(1, 3))) % 3), Label(truth)


def _mask(rng: Generator, skill: float) -> tuple[Mask, Mask]:
    truth = rng.choice(3, (4, 1), p=SHARES).repeat(8, 1).astype(np.uint8)
    found = np.where(rng.random(truth.shape) < skill**0.6, truth, rng.integers(3, size=(4, 1))).astype(np.uint8)
    return Mask(lambda: found, (8, 4)), Mask(lambda: truth, (8, 4))


def _boxes(rng: Generator, skill: float) -> tuple[Instances, Instances]:
    count, false = 1 + rng.poisson(2), rng.poisson(2 * (1 - skill))
    boxes, labels = np.arange(count + false)[:, None] * 200.0 + [0, 0, 100, 100], rng.choice(3, count + false, p=SHARES)
    kept, scores = rng.random(len(boxes)) < skill**0.4, rng.random(len(boxes)) + 0.3 * (np.arange(len(boxes)) < count)
    found = boxes + rng.normal(0, 12 * (1 - skill), boxes.shape)
    truth = Instances(boxes[:count], labels[:count], np.zeros(count, bool))
    return Instances.predicted(found[kept], labels[kept], scores[kept] / 1.3), truth


PAIRS: dict[str, Callable[[Generator, float], Any]] = {
    "classification": _label,
    "segmentation": _mask,
    "detection": _boxes,
}


class Case(NamedTuple):
    task: str
    images: int
    skill: float
    group_size: int

    def skills(self, rng: Generator, images: int) -> Iterator[float]:
        """A group's images are all about as hard, and some groups fail wholly."""
        for _ in range(images // self.group_size):
            skill = rng.beta(2 * self.skill, 2 * (1 - self.skill)) if self.skill < 1 else 1.0
            yield from [skill] * self.group_size

    def scores(self, rng: Generator, images: int) -> Scores:
        scorer = TASKS[self.task].scorer(CLASSES, ScoringOptions(with_objects=False))
        for image, skill in enumerate(self.skills(rng, images)):
            scorer.add(image, *PAIRS[self.task](rng, skill))
        return scorer.scores(np.full(3, 0.3 if self.task == "detection" else -np.inf))


class Coverage(NamedTuple):
    truth: float
    width: float
    headline: float
    least_other: float
    least_per_class: float


def coverage(case: Case, repeats: int, population: int = 30_000) -> Coverage:
    rng = np.random.default_rng(0)
    truth = case._replace(group_size=1).scores(rng, population)
    clusters = [str(image // case.group_size) for image in range(case.images)]
    held: dict[Any, list[bool]] = {}
    widths = []
    for found in (intervals(case.scores(rng, case.images), clusters) for _ in range(repeats)):
        widths.append(np.diff(found.summary[truth.headline])[0])
        for name, (low, high) in found.summary.items():
            held.setdefault(name, []).append(low <= truth.summary[name] <= high)
        for name, limits in found.per_class.items():
            for index in np.flatnonzero(np.isfinite(limits).all(1)):
                low, high = limits[index]
                held.setdefault((name, index), []).append(low <= truth.per_class[name][index] <= high)
    shares = {key: float(np.mean(values)) for key, values in held.items()}
    least = (min(share for key, share in shares.items() if isinstance(key, kind)) for kind in (str, tuple))
    return Coverage(truth.summary[truth.headline], float(np.mean(widths)), shares[truth.headline], *least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--tasks", nargs="+", default=list(PAIRS), choices=PAIRS)
    asked = parser.parse_args()
    row = partial(print, sep="\t", flush=True)
    row(*Case._fields, *Coverage._fields)
    for task in asked.tasks:
        for images, group_size in ((10, 1), (30, 1), (200, 1), (1000, 1), (200, 50), (1000, 25)):
            for skill in (0.55, 0.8, 0.97, 1):
                case = Case(task, images, skill, group_size)
                row(*case, *(f"{value:.3f}" for value in coverage(case, asked.repeats if skill < 1 else 10)))


if __name__ == "__main__":
    main()
