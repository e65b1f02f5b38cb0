"""The images that a path or a glob stands for."""

import glob
import os
from pathlib import Path

from cv_pipeline.data.formats.names import suffix
from cv_pipeline.data.formats.tree import walk
from cv_pipeline.errors import InputError
from cv_pipeline.images import IMAGE_SUFFIXES
from cv_pipeline.inference.sources.frames import ImageFile


def _images_in(folder: Path) -> list[str]:
    return [name for name in walk(folder) if suffix(name) in IMAGE_SUFFIXES]


def find_images(source: Path) -> list[ImageFile]:
    """Names start at the folder or, for a glob, at the folder before its first wildcard."""
    if source.is_file():
        return [ImageFile(source.parent, source.name)]
    if source.is_dir():
        base, names = source, _images_in(source)
    else:
        pattern = Path(os.path.abspath(source))
        # The part that exists is taken as it is, brackets and all.
        base = next(folder for folder in pattern.parents if folder.is_dir())
        found: set[str] = set()
        for match in map(Path, glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)):
            if (base / match).is_dir():
                found.update((match / name).as_posix() for name in _images_in(base / match))
            elif match.suffix.lower() in IMAGE_SUFFIXES:
                found.add(match.as_posix())
        names = sorted(found)
    if not names:
        raise InputError(f"No images found at {source}. Give an image, a folder or a glob as source=.")
    return [ImageFile(base, name) for name in names]
