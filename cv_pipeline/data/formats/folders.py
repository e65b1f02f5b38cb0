"""Class folders: `[split/]class/image.jpg`, or `class/split/image.jpg`."""

from cv_pipeline.data.formats.names import folders, split_in_words, split_named
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Label

_NO_CLASS = frozenset({"image", "images", "img", "imgs", "img_dir", "jpegimages", "leftimg8bit"})
_NO_LABEL = frozenset({"unknown", "unlabeled", "unlabelled"})


def _places(tree: Tree) -> dict[str, tuple[str | None, str | None]]:
    """The (split, class) of each folder that holds images."""
    paths = {name.rpartition("/")[0]: folders(name) for name in tree.images}
    if tree.image_folders:
        # The user has said where each split's class folders are.
        inside = {
            folder: parts[len(home) :]
            for folder, parts in paths.items()
            for home in tree.image_folders
            if parts[: len(home)] == home
        }
        splits = {name.rpartition("/")[0]: tree.split_of(name) for name in tree.images}
        return {folder: (splits[folder], next(iter(inside.get(folder, ())), None)) for folder in paths}
    nested = [parts for parts in paths.values() if parts]
    depth = 0
    while nested and all(len(parts) > depth + 1 and parts[depth] == nested[0][depth] for parts in nested):
        depth += 1
    # Names such as `seg_train` are splits only where classes lie inside them: `freight_train` may be a class.
    tops = {parts[depth] for parts in nested if len(parts) > depth + 1}
    worded = {"train"} < set(map(split_in_words, tops)) - {None}
    # A class may be called `train`, but then its neighbours are not called `val` or `test`.
    named = {split_named(part) for parts in nested for part in parts[depth:]} - {None}
    has_splits = len(named) > 1 or any(map(split_named, tops))

    places: dict[str, tuple[str | None, str | None]] = {}
    for folder, parts in paths.items():
        split = next(filter(None, map(split_named, reversed(parts[:depth]))), None)
        inner = parts[depth:]
        if worded and inner:
            split, inner = split_in_words(inner[0]), [part for part in inner[1:] if part != inner[0]]
        elif has_splits and (at := next((i for i, part in enumerate(inner) if split_named(part)), None)) is not None:
            repeated = inner[at : at + 2] == [inner[at]] * 2 and len(inner) > at + 2
            split, inner = split_named(inner[at]), inner[:at] + inner[at + 1 + repeated :]
        # Beside split folders, any other folder is a split that we cannot name, or clutter.
        stray = split is None and (worded or any(map(split_named, tops)))
        places[folder] = split, None if stray else next((part for part in inner if part.lower() not in _NO_CLASS), None)
    return places


def holds_other_layout(tree: Tree) -> bool:
    """Whether an `images` folder has neighbours: they are then its labels or masks, and no classes."""
    paths = {tuple(folders(name)) for name in tree.images}
    parents = {parts[:i] for parts in paths for i, part in enumerate(parts) if part.lower() in _NO_CLASS}
    return any(
        parts[:i] in parents and part.lower() not in _NO_CLASS and not split_named(part)
        for parts in paths
        for i, part in enumerate(parts)
    )


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    return ["classification"] if len({name for _, name in _places(tree).values()} - {None}) > 1 else []


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    places = _places(tree)
    held = {split: {name for its, name in places.values() if its == split and name} for split, _ in places.values()}
    unlabelled = {split for split, names in held.items() if split and {name.lower() for name in names} <= _NO_LABEL}
    classes = sorted({name for split, names in held.items() if split not in unlabelled for name in names})
    labels = {name: Label(index) for index, name in enumerate(classes)}
    reading = Reading(classes, unlabelled_splits=unlabelled)
    for image in tree.images:
        split, name = places[image.rpartition("/")[0]]
        if split in unlabelled:
            continue
        if name is None:
            reading.problems.append(
                Problem(
                    "missing_label", image, "is in no class folder of a known split, and is left out", loses_image=True
                )
            )
        else:
            reading.entries.append(Entry(image, labels[name], split))
    return reading
