"""The typed records that describe a data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.catalogue import TASKS
from cv_pipeline.images import Header, Window, read_image
from cv_pipeline.rendering import Rendering
from cv_pipeline.targets import Instances, Label, Mask, Target, Values
from cv_pipeline.targets.keypoints import Keypoints, Skeleton
from cv_pipeline.targets.regions import BACKGROUND_NAMES, Regions

SPLITS = ("train", "val", "test")
WHOLE = "all"
"""The one split of a data set that is scored as a whole."""


class Problem(NamedTuple):
    kind: str
    file: str
    detail: str
    loses_image: bool = False

    @classmethod
    def in_labels(cls, kind: str, label_file: str | None, image: str, detail: str, loses_image: bool = False) -> Self:
        """A label file that is not named after the image may hold others too, so the detail says which."""
        is_own = label_file is None or PurePosixPath(label_file).stem == PurePosixPath(image).stem
        return cls(kind, label_file or image, detail if is_own else f"for {image}, {detail}", loses_image)


class Entry(NamedTuple):
    """What a reader says of one image. Paths are relative to the data set's root, with forward slashes."""

    name: str
    target: Target | Regions
    split: str | None
    label_file: str | None = None


@dataclass
class Ids:
    """The ids in a data set's label files. Each file may number its images and its classes in its own way."""

    images: dict[str, tuple[int | str, str]] = field(default_factory=dict)
    """For each image: its id, and the label file that gives it."""
    classes: dict[str, dict[str, int | str]] = field(default_factory=dict)
    """For each label file: the id of each class name."""


@dataclass
class Reading:
    """What a reader makes of a folder, before any image has been opened."""

    classes: list[str]
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unlabelled_splits: set[str] = field(default_factory=set)
    ids: Ids | None = None
    is_guess: bool = False
    """Whether nothing says that what was taken for labels is labels. It then does not win over class folders."""
    root: Path | None = None
    """Where the names start, if the images had to be unpacked."""
    notes: list[str] = field(default_factory=list)
    """How the files were understood, where the format's name does not say it."""
    settled: dict[str, Any] = field(default_factory=dict)
    """The data options that were left open, with the values that the files gave them."""

    def with_classes(self, classes: list[str], new_name: Mapping[str, str | None] | None = None) -> "Reading":
        """The same under another list of classes. A class whose `new_name` is None is dropped."""
        new_name = new_name or {name: name for name in self.classes}
        if list(new_name.values()) == classes == self.classes:
            return self
        index_of: dict[str | None, int] = {None: -1} | {name: index for index, name in enumerate(classes)}
        new_index = np.array([index_of[new_name[name]] for name in self.classes], np.int64)
        entries = [entry._replace(target=entry.target.renumbered(new_index, len(classes))) for entry in self.entries]
        ids = self.ids and Ids(
            self.ids.images,
            {
                file: {new: key for name, key in keys.items() if (new := new_name[name])}
                for file, keys in self.ids.classes.items()
            },
        )
        kept = [entry for entry in entries if not (isinstance(entry.target, Label) and entry.target.index < 0)]
        return replace(self, classes=classes, entries=kept, ids=ids)


class Correction(NamedTuple):
    """A row of `suspects.csv` that the user has filled in."""

    image: str
    label: str | None
    prediction: str | None
    box: tuple[float, ...] | None
    correction: str
    """A class, or a word such as `accept`."""


class Sample(NamedTuple):
    """A checked image with its truth."""

    name: str
    header: Header
    target: Target
    split: str | None
    picture: str = ""
    """The same for all copies of a picture."""
    group: str | None = None
    """Such as the patient or the video, whose images belong in one split."""
    family: str = ""
    """The same for it and the relatives that were found."""
    piece: str | None = None
    """What shares its split, if its family is too large to."""
    pinned: bool = False
    """Whether the user's table of splits has placed it."""
    known_as: str | None = None
    """The earliest split in which a given model, or its ancestor, had it."""
    is_excluded: bool = False
    window: Window | None = None
    """The part of its file that a crop shows."""
    rendering: Rendering = Rendering()
    original: Target | None = None
    """Its label in the data set's files, if a correction has changed that."""

    @property
    def whole_picture(self) -> str:
        return self.picture.partition("#")[0]

    @property
    def cluster(self) -> str:
        """Images of one cluster are no independent evidence. A group that the user gives wins over a family."""
        return f" {self.group}" if self.group else self.family or self.picture

    @property
    def tie(self) -> str:
        """The same for the images that must share a split."""
        return self.cluster if self.group else self.piece or self.cluster

    @property
    def file(self) -> str:
        return self.name.rpartition("#")[0] if self.window else self.name

    def read(self, root: Path, at_least: int | None = None) -> Image.Image:
        """`at_least` is as in `read_image`."""
        picture = read_image(root / self.file, None if self.window else at_least, self.rendering)
        return picture.crop(self.window) if self.window else picture


@dataclass(frozen=True)
class Dataset:
    root: Path
    task: str
    format: str
    classes: list[str]
    samples: list[Sample]
    problems: list[Problem]
    made_splits: tuple[str, ...]
    """Those that the data set did not bring."""
    ids: Ids | None
    fields: Mapping[str, str] = field(default_factory=dict)
    """The kind of each further field that its objects have."""
    notes: Sequence[str] = ()
    settled: Mapping[str, Any] = field(default_factory=dict)
    """Both as in `Reading`."""
    relatives: Sequence[tuple[str, str]] = ()
    """Pairs of related `picture`s, the closest first."""
    excluded: Sequence[Sample] = ()
    """Those that `data.exclude` names and that could have been used, each with the split that it would be in."""
    unusable_excluded: int = 0
    drawn_splits: tuple[str, ...] = ()
    """The made splits, and those of which the data set brought only a part."""
    remarks: Sequence[str] = ()
    """Sentences on how the splits came about."""
    corrections: Sequence[Correction] = ()
    teacher: tuple[str, str] | None = None
    """The name and the SHA-256 of its file."""
    pseudo_labelled: Sequence[Sample] = ()
    """Further images to train on, with a teacher's labels. Their names are absolute paths."""
    good: int | None = None
    """The class of whole images that is no defect, if one is known."""

    @property
    def kind(self) -> type[Target]:
        return TASKS[self.task].kind

    @property
    def skeleton(self) -> Skeleton:
        """With no names, unless the objects have keypoints."""
        target = next((one.target for one in self.samples), None)
        points = target.field_of(Keypoints) if isinstance(target, Instances) else None
        return points.skeleton if points else Skeleton(())

    @cached_property
    def splits(self) -> dict[str, list[Sample]]:
        """The splits that have images."""
        found = {split: [sample for sample in self.samples if sample.split == split] for split in (*SPLITS, WHOLE)}
        return {split: samples for split, samples in found.items() if samples}

    def of_excluded(self, split: str) -> "Dataset":
        """The data set whose only split is the images that were left out of this one."""
        if not self.excluded:
            return replace(self, samples=[])
        others = (
            one if one.is_excluded and one.split == split else one._replace(split=None) for one in self.everything
        )
        return replace(self, samples=list(others), excluded=())

    @property
    def everything(self) -> list[Sample]:
        return [*self.samples, *self.excluded]

    def coco_ids(self) -> Ids:
        """Without ids of its own, an image's id is its path, and classes count from 1."""
        numbered: dict[str, int | str] = {name: number for number, name in enumerate(self.classes, 1)}
        return self.ids or Ids({sample.name: (sample.name, "") for sample in self.everything}, {"": numbered})

    def label_counts(self, split: str) -> Integers:
        """(classes,) images, boxes or pixels."""
        totals: Counter[int] = Counter()
        for sample in self.splits[split]:
            totals.update(sample.target.counts())
        return np.array([totals[index] for index in range(len(self.classes))], np.int64)

    def values(self, split: str) -> Floats:
        """(images, targets) of a regression data set, with NaN where a label has no value."""
        return np.stack([sample.target.values for sample in self.splits[split] if isinstance(sample.target, Values)])

    def rarest_class(self) -> int:
        """In the first split, which is train where there is one. Of equals, the last."""
        counts = self.label_counts(next(iter(self.splits)))
        return len(counts) - 1 - int(counts[::-1].argmin())

    def background(self) -> int | None:
        """The class of masks that is no object: by its name, or else the one that covers over half of all pixels."""
        if self.kind is not Mask:
            return None
        for names in (BACKGROUND_NAMES, ("0", "#000000")):
            if named := [index for index, name in enumerate(self.classes) if name.lower() in names]:
                return named[0]
        counts = self.label_counts(next(iter(self.splits)))
        return int(counts.argmax()) if 2 * counts.max() > counts.sum() else None


class OwnScore(NamedTuple):
    """The headline that a training run ended with."""

    split: str
    name: str
    value: float | None
    interval: list[float]
