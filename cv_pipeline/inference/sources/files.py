"""The images or videos that a path or a glob stands for."""

import glob
import os
from pathlib import Path

from cv_pipeline.data.formats.names import suffix
from cv_pipeline.data.formats.tree import walk
from cv_pipeline.errors import InputError
from cv_pipeline.images import IMAGE_SUFFIXES
from cv_pipeline.inference.sources.frames import ImageFile

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts"}
    | {".webm", ".wmv", ".264", ".h264", ".h265", ".hevc", ".mjpeg"}
)


def is_video(file: ImageFile) -> bool:
    return suffix(file.name) in VIDEO_SUFFIXES


def _find(source: Path) -> list[ImageFile]:
    """Names start at the folder or, for a glob, at the folder before its first wildcard."""
    if source.is_file():
        return [ImageFile(source.parent, source.name)]
    if source.is_dir():
        base, names = source, list(walk(source))
    else:
        pattern = Path(os.path.abspath(source))
        # The part that exists is taken as it is, brackets and all.
        base = next(folder for folder in pattern.parents if folder.is_dir())
        found: set[str] = set()
        for match in map(Path, glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)):
            if (base / match).is_dir():
                found.update((match / name).as_posix() for name in walk(base / match))
            else:
                found.add(match.as_posix())
        names = sorted(found)
    return [ImageFile(base, name) for name in names if suffix(name) in IMAGE_SUFFIXES or suffix(name) in VIDEO_SUFFIXES]


def find_files(source: Path) -> tuple[list[ImageFile], int]:
    """Its images or, if it has none, its videos. Also gives how many videos were left out."""
    found = _find(source)
    if not found:
        raise InputError(f"No images found at {source}. Give an image, a video, a folder or a glob as source=.")
    images = [file for file in found if not is_video(file)]
    return (images, len(found) - len(images)) if images else (found, 0)
