"""One walk over a data folder, and finding the images that its label files mean."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from cv_pipeline.data.formats import side_images
from cv_pipeline.data.formats.names import Namesakes, closeness, folders, split_named, stem, suffix
from cv_pipeline.data.options import Part
from cv_pipeline.errors import InputError
from cv_pipeline.files import OUTPUT_MARKER, read_text
from cv_pipeline.images import IMAGE_SUFFIXES

NAME_FILES = (
    *("classes.txt", "class_names.txt", "labels.txt", "labelmap.txt", "label_colors.txt"),
    *("classes.csv", "_classes.csv", "class_dict.csv", "labelmap.csv", "label_map.csv"),
    *("label_names.txt", "id2label.json"),
)
_MOST_DEPTH = 50
_CLUTTER = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"})
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")

Result = TypeVar("Result")


def walk(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Relative paths of the files under `folder` in name order, through links, without hidden files or our output."""
    real = folder.resolve()
    if real in ancestors:
        return
    if len(ancestors) > _MOST_DEPTH:
        raise InputError(f"{folder} lies more than {_MOST_DEPTH} folders deep. Move it up, or out of the data set.")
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


def _as_uploaded(name: str) -> str:
    """A name as Label Studio stores it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


class Tree:
    def __init__(self, root: Path, parts: Sequence[Part] = ()) -> None:
        """With `parts`, only their files are seen."""
        if not root.is_dir():
            state = "is a file" if root.exists() else "does not exist"
            raise InputError(f"data.root={root} {state}. Give the folder that holds the images and their labels.")
        self.root = root
        self._results: dict[str, Any] = {}
        self.given_splits: dict[str, str] = {}
        self.given_labels: set[str] = set()
        """The files that the user called labels, apart from the images."""
        self.image_folders = [
            list(Path(os.path.relpath(root / part.images, root)).parts) for part in parts if part.split
        ]
        files = {} if parts else dict.fromkeys(walk(root))
        for part in parts:
            images, labels = self._files_at(part.images), self._files_at(part.labels) if part.labels else []
            if part.labels not in (None, part.images):
                self.given_labels.update(labels)
                images = [name for name in images if suffix(name) in IMAGE_SUFFIXES]
            # Splits may share one folder of images, and then only their labels tell them apart.
            shared = sum(other.images == part.images for other in parts) > 1
            if part.split:
                self.given_splits |= dict.fromkeys(labels if shared else images + labels, part.split)
            names = [
                path.name
                for path in root.iterdir()
                if path.name.lower() in NAME_FILES or path.suffix in (".yaml", ".yml")
            ]
            files |= dict.fromkeys(images + labels + names)
        self.files = list(files)
        self._suffixes = list(map(suffix, self.files))
        self.richer_tasks: list[str] = []
        """Those that the labels allow too, where they have chosen the task."""
        self.claimed: set[str] = set()
        """The files that some reader explains, besides the photos."""
        self.images = self.with_suffix(*IMAGE_SUFFIXES)
        self.previews = side_images.previews(self.contents)
        self.panoptic_labels = side_images.panoptic_labels(self.contents, self.with_suffix(".json"))
        self.set_aside(
            self.previews | self.panoptic_labels | side_images.converted_originals(self.files, self._suffixes)
        )
        self.wrapping = len(posixpath.commonprefix([folder.split("/") for folder in self.contents]))
        """How many folders down all the images share one path."""

    def claim(self, names: Iterable[str]) -> None:
        """A reader says which files are its own. Those that its entries name count by themselves."""
        self.claimed.update(names)

    def set_aside(self, names: set[str]) -> None:
        """These image files are no photos."""
        if names:
            self.images = [name for name in self.images if name not in names]
            for index in ("contents", "_images_by_stem", "_images_as_uploaded"):
                vars(self).pop(index, None)

    @cached_property
    def contents(self) -> dict[str, list[str]]:
        """The images in each folder."""
        contents = defaultdict(list)
        for name in self.images:
            contents[name.rpartition("/")[0]].append(name)
        return dict(contents)

    def _files_at(self, path: Path) -> list[str]:
        relative = Path(os.path.relpath(self.root / path, self.root)).as_posix()
        if not (self.root / relative).exists():
            raise InputError(f"{self.root / path} does not exist. Paths of images and labels start at data.root.")
        if not (self.root / relative).is_dir():
            return [relative]
        return list(walk(self.root / relative, "" if relative == "." else relative + "/"))

    def once(self, key: str, compute: Callable[[], Result]) -> Result:
        """For what a reader needs both to recognise its format and to read it."""
        if key not in self._results:
            self._results[key] = compute()
        result: Result = self._results[key]
        return result

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name, ending in zip(self.files, self._suffixes, strict=True) if ending in suffixes]

    def named(self, *file_names: str) -> list[str]:
        """Files by these names in any case, the shallowest first."""
        return sorted(
            (
                name
                for name in self.with_suffix(*map(suffix, file_names))
                if name.rpartition("/")[2].lower() in file_names
            ),
            key=lambda name: name.count("/"),
        )

    def split_of(self, name: str) -> str | None:
        """The split that a file's folders put it in. The innermost counts, since a wrapper may be called anything."""
        return self.given_splits.get(name) or next(filter(None, map(split_named, reversed(folders(name)))), None)

    @cached_property
    def _images_by_stem(self) -> Namesakes:
        return Namesakes((stem(name), name) for name in self.images)

    @cached_property
    def _images_as_uploaded(self) -> Namesakes:
        return Namesakes((_as_uploaded(stem(name)), name) for name in self.images)

    def images_with_stem(self, wanted: str, near: str = "") -> list[str]:
        found = self._images_by_stem.get(wanted, near)
        # Label Studio puts a hash before the name of each file that it is given.
        if not found and (prefix := _UPLOAD_PREFIX.match(wanted)):
            path = unquote(wanted[prefix.end() :]).replace("\\", "/")
            return self._images_as_uploaded.get(_as_uploaded(stem(f"{path}.jpg")), path if "/" in path else near)
        return found

    def images_named(self, written: str) -> list[str]:
        """The images that a path could mean, with its extension or without."""
        path = written.replace("\\", "/")
        return self.images_with_stem(stem(path if suffix(path) in IMAGE_SUFFIXES else f"{path}.jpg"), path)

    def nearest(self, candidates: list[str], label_file: str, written: str = "") -> str | None:
        """The image that a label file means, of several that share a name. Its whole `written` path breaks a tie."""
        if len(candidates) <= 1:
            return next(iter(candidates), None)
        merits = {name: (closeness(name, label_file), name == written) for name in candidates}
        first, second = sorted(candidates, key=merits.__getitem__, reverse=True)[:2]
        if merits[first] == merits[second]:
            raise InputError(f"{self.root / label_file} could belong to {first} or to {second}. Rename one of them.")
        return first

    def find_image(self, written: str, label_file: str, split: str | None) -> str | None:
        """The image that a label file names. The path may be another machine's, and may lack its extension."""
        path = written.replace("\\", "/")
        path = posixpath.splitext(path)[0] if suffix(path) in IMAGE_SUFFIXES else path
        candidates = self.images_with_stem(stem(f"{path}.jpg"), near=f"{posixpath.dirname(label_file)}/{path}")
        parts = path.split("/")
        for ending in ("/" + "/".join(parts[start:]) for start in range(len(parts) if len(candidates) > 1 else 0)):
            if found := [name for name in candidates if f"/{posixpath.splitext(name)[0]}".endswith(ending)]:
                candidates = [name for name in found if suffix(name) == suffix(written)] or found
                break
        in_split = [name for name in candidates if self.split_of(name) == split]
        return self.nearest(in_split or candidates, label_file, written.replace("\\", "/"))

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
