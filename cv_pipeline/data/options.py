"""What a user can say about a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cv_pipeline.rendering import Rendering


class Part(NamedTuple):
    """Where some of the images and their labels are. Without a `split`, the files tell it."""

    split: str | None
    images: Path
    labels: Path | None
    format: str | None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    root: Path
    cache_dir: Path
    split_seed: int
    val_share: float
    test_share: float
    max_lost_share: float

    format: str | None = None
    strict: bool = True
    """Whether files that look like labels or images, and that no reader explains, stop a run."""
    parts: tuple[Part, ...] = ()
    """Empty, if the whole root is to be recognised."""
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    """A table's headers for "image", "label" and "box"."""
    delimiter: str | None = None
    """The delimiter between labels in a table's cell."""
    task: str | None = None
    """The one that is asked for. A reader may offer it where it would not by itself."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """The further keys to read of each object, with their kinds."""
    flip_pairs: Mapping[str, str] | None = None
    """The keypoints that change places in a mirror. None takes them from the labels."""
    crops: bool = False
    """Whether each box is an image to classify."""
    class_folders: str | None = None
    """Which of nested folders is the class: "top", "leaf" or the whole "path". None works it out."""
    mask_classes: str | None = None
    """What gives a mask's pixels their class: its "values", "folders" or "instances". None works it out."""
    classes: list[str] | None = None
    """Names for numbered classes, in place of a class file."""
    good: str | None = None
    """The class of good parts. None goes by the names."""
    colours: list[str] | None = None
    """The #rrggbb of each of `classes` in the masks."""
    void: list[str] | None = None
    """Mask values or #rrggbb colours to ignore. None works them out."""

    levels: list[Any] | None = None
    background: str | None = None
    bands: list[int] | None = None
    page: int | None = None
    """These four make a `Rendering`. The first two are worked out if they are None."""

    rename: Mapping[str, str] = field(default_factory=dict)
    drop: list[str] | None = None
    inherited: frozenset[str] = frozenset()
    """The options that came from a model file, and so may name classes that this data set lacks."""
    exclude: Path | None = None
    corrections: Path | None = None
    groups: str | None = None
    """A regular expression that finds each image's group in its path."""
    splits: Path | None = None
    """A table of each image's split or group."""

    @property
    def rendering(self) -> Rendering:
        return Rendering.of(vars(self))
