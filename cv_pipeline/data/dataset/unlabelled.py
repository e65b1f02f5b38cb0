"""The images of a further folder that may be trained on: none that is held out, or related to one that is."""

from collections.abc import Sequence
from pathlib import Path

from cv_pipeline.data.dataset.checks import read_headers
from cv_pipeline.data.dataset.duplicates import with_pictures
from cv_pipeline.data.dataset.edits import group_of
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.relatives import with_families
from cv_pipeline.data.formats.names import suffix
from cv_pipeline.data.formats.tree import walk
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.images import IMAGE_SUFFIXES, Header
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.targets import Label, Mask


def usable_images(
    folder: Path, dataset: Dataset, options: DataOptions, histories: Sequence[History]
) -> tuple[list[Sample], dict[str, int]]:
    """They have no real targets yet. Also counts those that were left out, by the reason."""
    if not folder.is_dir():
        raise InputError(f"data.unlabelled={folder} is not a folder.")
    targets = (one.target for one in dataset.everything)
    masks = {one.origin.file.resolve() for one in targets if isinstance(one, Mask) and one.origin}
    names = [name for name in walk(folder) if suffix(name) in IMAGE_SUFFIXES and (folder / name).resolve() not in masks]
    if not names:
        raise InputError(f"data.unlabelled={folder} holds no images.")
    rendering = dataset.samples[0].rendering
    headers = read_headers([folder / name for name in names], rendering, options.cache_dir)
    readable = {name: header for name, header in zip(names, headers, strict=True) if isinstance(header, Header)}
    new = [
        Sample(str(folder / name), header, Label(0), "train", rendering=rendering) for name, header in readable.items()
    ]
    own = [
        Sample(one.file, one.header, Label(0), "test" if one.is_excluded else one.split, rendering=rendering)
        for one in dataset.everything
    ]
    if options.crops:
        files = list({one.name: one for one in own}.values())
        whole = read_headers([dataset.root / one.name for one in files], rendering, options.cache_dir)
        own = [
            one._replace(header=header) for one, header in zip(files, whole, strict=True) if isinstance(header, Header)
        ]
    both = with_pictures([*own, *new], dataset.root, options.cache_dir)
    both, _ = with_families(both, dataset.root, options.cache_dir, may_be_drawn=False)
    own, new = both[: len(own)], both[len(own) :]

    held_out = [one for one in own if one.split != "train"]
    families, groups = (
        {one.family for one in held_out},
        {one.group for one in dataset.everything if one.split != "train" or one.is_excluded} - {None},
    )
    known = zip(*(history.splits_of(new) for history in histories), strict=True)
    pictures, usable, related = {one.picture for one in own}, [], 0
    for name, one, splits in zip(readable, new, known, strict=True):
        if (
            one.family in families
            or (options.groups and group_of(name, options.groups)) in groups
            or set().union(*splits) & {"val", "test"}
        ):
            related += 1
        elif one.picture not in pictures:
            pictures.add(one.picture)
            usable.append(one)
    return usable, {
        "held out, or related to one that is": related,
        "labelled already, or repeated": len(new) - related - len(usable),
        "unreadable": len(names) - len(new),
    }
