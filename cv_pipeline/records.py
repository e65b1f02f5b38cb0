"""The typed records that describe a data set."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cv_pipeline.images import Header
from cv_pipeline.targets import KIND_OF_TASK, Target
from cv_pipeline.targets.base import Integers

SPLITS = ("train", "val", "test")


class Problem(NamedTuple):
    kind: str
    file: str
    detail: str


class Entry(NamedTuple):
    """What a reader says of one image. Paths are relative to the data set's root, with forward slashes."""

    name: str
    target: Target
    split: str | None
    label_file: str | None = None
    image_id: int | str | None = None


@dataclass
class Reading:
    """What a reader makes of a folder, before any image has been opened."""

    classes: list[str]
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unlabelled_splits: set[str] = field(default_factory=set)
    class_ids: list[int | str] | None = None
    """The label files' own id for each class, where they have ids."""


class Sample(NamedTuple):
    """A checked image with its truth."""

    name: str
    header: Header
    target: Target
    split: str | None
    image_id: int | str | None = None


@dataclass(frozen=True)
class Dataset:
    root: Path
    task: str
    format: str
    classes: list[str]
    samples: list[Sample]
    problems: list[Problem]
    class_ids: list[int | str] | None = None

    @property
    def kind(self) -> type[Target]:
        return KIND_OF_TASK[self.task]

    @cached_property
    def splits(self) -> dict[str, list[Sample]]:
        """The splits that have images."""
        found = {split: [sample for sample in self.samples if sample.split == split] for split in SPLITS}
        return {split: samples for split, samples in found.items() if samples}

    def label_counts(self, split: str) -> Integers:
        """(classes,) images, boxes or pixels."""
        totals: Counter[int] = Counter()
        for sample in self.splits[split]:
            totals.update(sample.target.counts())
        return np.array([totals[index] for index in range(len(self.classes))], np.int64)
