"""One walk over a data folder, and what folder and file names tell."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from cv_pipeline.errors import InputError
from cv_pipeline.files import OUTPUT_MARKER, read_text
from cv_pipeline.images import IMAGE_SUFFIXES

_SPLIT_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[-_ ]?(?:set|data|\d{4}))?", re.IGNORECASE)
_CLUTTER = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"})


def walk(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Relative paths of the files under `folder` in name order, through links, without hidden files or our output."""
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    if prefix and (OUTPUT_MARKER, False) in entries:
        return
    for name, is_folder in entries:
        if name.startswith(".") or name in _CLUTTER:
            continue
        if is_folder:
            yield from walk(folder / name, f"{prefix}{name}/", ancestors | {real})
        else:
            yield prefix + name


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def folders(name: str) -> list[str]:
    return name.split("/")[:-1]


@cache
def split_named(word: str) -> str | None:
    match = _SPLIT_NAME.fullmatch(word)
    return match[1].lower() if match else None


def split_in_words(text: str) -> str | None:
    """The split that a name such as `instances_val2017` or `seg_train` holds as one of its words."""
    return next(filter(None, map(split_named, re.split(r"[-_. ]+", text))), None)


def closeness(name: str, other: str) -> tuple[int, int]:
    """How alike two files' folders are: those shared from the root down, then those shared anywhere."""
    ours, theirs = folders(name), folders(other)
    return len(posixpath.commonprefix([ours, theirs])), len(set(ours) & set(theirs))


class Tree:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            state = "is a file" if root.exists() else "does not exist"
            raise InputError(f"data.root={root} {state}. Give the folder that holds the images and their labels.")
        self.root = root
        self.files = list(walk(root))
        self.images = self.with_suffix(*IMAGE_SUFFIXES)
        self.wrapping = len(posixpath.commonprefix([folders(name) for name in self.images]))
        """How many folders down all the images share one path."""

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if suffix(name) in suffixes]

    def named(self, *file_names: str) -> list[str]:
        """Files by these names in any case, the shallowest first."""
        return sorted(
            (name for name in self.files if name.rpartition("/")[2].lower() in file_names),
            key=lambda name: name.count("/"),
        )

    def split_of(self, name: str) -> str | None:
        """The split that a file's folders put it in. The innermost counts, since a wrapper may be called anything."""
        return next(filter(None, map(split_named, reversed(folders(name)))), None)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for name in self.images:
            by_stem[stem(name)].append(name)
        return by_stem

    def images_with_stem(self, wanted: str) -> list[str]:
        return self._images_by_stem.get(wanted, [])

    def nearest(self, candidates: list[str], label_file: str) -> str | None:
        """The image that a label file means, of several that share a name."""
        if len(candidates) <= 1:
            return next(iter(candidates), None)
        first, second = sorted(candidates, key=lambda name: closeness(name, label_file), reverse=True)[:2]
        if closeness(first, label_file) == closeness(second, label_file):
            raise InputError(f"{self.root / label_file} could belong to {first} or to {second}. Rename one of them.")
        return first

    def listed_splits(self, folder: str) -> dict[str, str]:
        """Image stems and their splits, from VOC's `ImageSets/<folder>/train.txt` and the like."""
        splits: dict[str, str] = {}
        for name in self.with_suffix(".txt"):
            split = "trainval" if stem(name) == "trainval" else split_named(stem(name))
            if split and [part.lower() for part in folders(name)[-2:]] == ["imagesets", folder.lower()]:
                for line in filter(None, map(str.strip, read_text(self.root / name).splitlines())):
                    listed = line.replace("\\", "/").rpartition("/")[2]
                    listed = stem(listed) if suffix(listed) in IMAGE_SUFFIXES else listed
                    # An image in two lists must not be scored as if it were new.
                    splits[listed] = min(
                        splits.get(listed, split), split, key=("train", "val", "trainval", "test").index
                    )
        return {listed: "train" if split == "trainval" else split for listed, split in splits.items()}
