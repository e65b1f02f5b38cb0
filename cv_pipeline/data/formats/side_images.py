"""Image files that are not a data set's photos, whatever its format: previews, panoptic labels and second copies."""

import re
from collections.abc import Mapping

from cv_pipeline.data.formats.names import PHOTO_FOLDERS, stem, suffix
from cv_pipeline.images import HEIF_SUFFIXES

_PREVIEWS = re.compile(r".*(visuali[sz]ations?|previews?)|vi[sz]|overlays?|thumb(nail)?s", re.IGNORECASE)


def previews(contents: Mapping[str, list[str]]) -> set[str]:
    """`contents` are each folder's images. A class may be called `preview`, so the originals must be there too."""
    last = {folder: folder.rpartition("/")[2] for folder in contents}
    named = [folder for folder in contents if _PREVIEWS.fullmatch(last[folder])]
    homes = (folder for folder in contents if not folder or PHOTO_FOLDERS.intersection(folder.lower().split("/")))
    originals = {stem(name) for folder in homes if folder not in named for name in contents[folder]} if named else ()
    found = {
        name
        for folder in named
        if 2 * sum(stem(name) in originals for name in contents[folder]) > len(contents[folder])
        for name in contents[folder]
    }
    # LabelMe writes this one beside each `img.png` and `label.png`.
    return found | {name for names in contents.values() for name in names if name.endswith("/label_viz.png")}


def panoptic_labels(contents: Mapping[str, list[str]], json_files: list[str]) -> set[str]:
    """As COCO has them: the PNGs in a folder of the JSON file's name."""
    stems = {stem(name) for name in json_files if "panoptic" in name.rpartition("/")[2].lower()}
    homes = (folder for folder in contents if stems.intersection(folder.split("/")[-2:]))
    return {name for folder in homes for name in contents[folder] if suffix(name) == ".png"}


def converted_originals(images: list[str], suffixes: list[str]) -> set[str]:
    """HEIC photos that lie beside their own conversions."""
    originals = [name for name, ending in zip(images, suffixes, strict=True) if ending in HEIF_SUFFIXES]
    jpegs = (name for name, ending in zip(images, suffixes, strict=True) if ending in (".jpg", ".jpeg"))
    converted = {name.rpartition(".")[0] for name in jpegs} if originals else ()
    return {name for name in originals if name.rpartition(".")[0] in converted}
