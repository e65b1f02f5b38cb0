"""What file and folder names tell. A name is a path from the data set's root, with forward slashes."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PureWindowsPath

from cv_pipeline.errors import InputError, some

PHOTO_FOLDERS = frozenset({"image", "images", "img", "imgs", "img_dir", "jpegimages", "leftimg8bit"})
TO_LABEL = "to_label"
"""The folder of the images that `select` chose. It is no class."""

_SPLIT_NAME = re.compile(
    r"(train|val|dev|test|eval)(?:ing|id|idation|uation)?(?:[-_ ]?(?:set|data|images?|\d{1,4}))?", re.IGNORECASE
)
_FEW_NAMESAKES = 8


def suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > name.rfind("/") + 1 else ""


def composed(name: str) -> str:
    """macOS and label files spell accents differently."""
    return unicodedata.normalize("NFC", name)


def stem(name: str) -> str:
    file = name.rpartition("/")[2]
    return composed(file.rpartition(".")[0] or file)


def folders(name: str) -> list[str]:
    return name.split("/")[:-1]


@cache
def split_named(word: str) -> str | None:
    match = _SPLIT_NAME.fullmatch(word)
    return {"dev": "val", "eval": "test"}.get(match[1].lower(), match[1].lower()) if match else None


def without_split_folders(name: str) -> str:
    *folders, file = name.split("/")
    return "/".join([*(folder for folder in folders if not split_named(folder)), file])


@cache
def split_in_words(text: str) -> str | None:
    """The split that a name such as `instances_val2017` or `seg_train` holds as one of its words."""
    return next(filter(None, map(split_named, re.split(r"[-_. ]+", text))), None)


def split_in_folders(name: str) -> str | None:
    return next(filter(None, map(split_in_words, reversed(folders(name)))), None)


def closeness(name: str, other: str) -> tuple[int, int]:
    """How alike two files' folders are: those shared from the root down, then those shared anywhere."""
    ours, theirs = folders(name), folders(other)
    return len(posixpath.commonprefix([ours, theirs])), len(set(ours) & set(theirs))


class Namesakes:
    """Names by a key such as their stem. Thousands may share one, as in `patient7/image.png`."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        """`pairs` are (key, name)."""
        self.by_key, self.by_key_and_folder = (
            defaultdict[str, list[str]](list),
            defaultdict[tuple[str, str], list[str]](list),
        )
        for key, name in pairs:
            self.by_key[key].append(name)
        for key, names in self.by_key.items():
            for name in names if len(names) > _FEW_NAMESAKES else ():
                for folder in set(folders(name)):
                    self.by_key_and_folder[key, composed(folder)].append(name)

    def get(self, key: str, near: str = "") -> list[str]:
        """Of many, only those that share the most telling folder of the path `near`."""
        narrowed = (self.by_key_and_folder.get((key, composed(folder))) for folder in folders(near))
        return min(filter(None, narrowed), key=len, default=self.by_key.get(key, []))


class PathEndings:
    """Finds the one image that a path ending names."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root, self.names = root.as_posix(), set(names)
        self.by_file_name = Namesakes((composed(posixpath.basename(name)), name) for name in sorted(self.names))

    def find(self, written: str, place: object) -> str | None:
        path = posixpath.normpath(written.replace("\\", "/"))
        if path in self.names:
            return path
        path = composed(path)
        candidates = self.by_file_name.get(posixpath.basename(path), near=path)
        found = [name for name in candidates if composed(name) == path] or [
            name for name in candidates if composed(f"{self.root}/{name}").endswith("/" + path.lstrip("/"))
        ]
        if not found and (path.startswith(("/", "../")) or PureWindowsPath(path).drive):
            # Written where the data set lay elsewhere.
            found = sorted((name for name in candidates if path.endswith("/" + composed(name))), key=len)[-1:]
        if len(found) > 1:
            raise InputError(f"{place}: {written} could be {some(found)}. Give paths from data.root down.")
        return next(iter(found), None)
