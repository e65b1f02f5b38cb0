"""Class folders: `[split/]class/image.jpg`, or `class/split/image.jpg`."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from cv_pipeline.data.formats.class_levels import Place, choose_level, class_at
from cv_pipeline.data.formats.mask_pairs import find_pairs, has_masks
from cv_pipeline.data.formats.mask_values import looks_like_mask
from cv_pipeline.data.formats.names import PHOTO_FOLDERS, TO_LABEL, folders, split_in_words, split_named
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.images import UnreadableImage, opened
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Label

_VIEW = re.compile(r"rgb|colou?r|depth|ir|nir|thermal|inputs?|targets?|outputs?|hr|lr|gt|ground_?truth", re.IGNORECASE)
_NO_LABEL = frozenset({"unknown", "unlabeled", "unlabelled"})


def _without_plain(parts: list[str]) -> tuple[str, ...]:
    return tuple(part for part in parts if part.lower() not in PHOTO_FOLDERS)


def places_of(tree: Tree, images: list[str]) -> dict[str, Place]:
    """For each folder that holds some of `images`."""
    samples = {name.rpartition("/")[0]: name for name in images}
    paths = {folder: folders(name) for folder, name in samples.items()}
    if tree.image_folders:
        # The user has said where each split's class folders are.
        inside = {
            folder: parts[len(home) :]
            for folder, parts in paths.items()
            for home in tree.image_folders
            if parts[: len(home)] == home
        }
        return {
            folder: (tree.split_of(name), (*own[:1], *_without_plain(own[1:])))
            for folder, name in samples.items()
            for own in [inside.get(folder, [])]
        }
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

    places: dict[str, Place] = {}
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
        places[folder] = split, () if stray or parts[-1:] == [TO_LABEL] else _without_plain(inner)
    return places


def photos(tree: Tree, options: DataOptions) -> list[str]:
    """With data.format=folders, a class may be called `masks`."""
    pairs = find_pairs(tree)
    return pairs.images if pairs.beside or (options.format != "folders" and has_masks(tree)) else tree.images


def holds_other_layout(tree: Tree, options: DataOptions) -> bool:
    """Whether an `images` folder has neighbours: they are then its labels or masks, and no classes."""
    paths = {tuple(folder.split("/")) for folder in {name.rpartition("/")[0] for name in photos(tree, options)}}
    parents = {parts[:i] for parts in paths for i, part in enumerate(parts) if part.lower() in PHOTO_FOLDERS}
    return any(
        parts[:i] in parents and part and part.lower() not in PHOTO_FOLDERS and not split_named(part)
        for parts in paths
        for i, part in enumerate(parts)
    )


def why_not(tree: Tree) -> str | None:
    """Where two folders hold as many images, and they look like two views of the same scenes."""
    by_name = defaultdict[str, list[str]](list)
    for folder, (_, path) in places_of(tree, tree.images).items():
        by_name[path[0] if path else ""] += tree.contents[folder]
    if len(by_name) != 2 or "" in by_name or len({len(names) for names in by_name.values()}) > 1 or has_masks(tree):
        return None
    probes = {name: [tree.root / one for one in files[:: len(files) // 5 + 1]] for name, files in by_name.items()}
    if all(map(_VIEW.fullmatch, by_name)):
        looks = "two views of the same scenes"
    elif any(_are_masks_of(*paths) for paths in permutations(probes.values())):
        looks = "photos and their masks under other names"
    else:
        return None
    return (
        f"The folders {' and '.join(by_name)} look like {looks}. A mask needs its image's name. "
        "Add data.format=folders if they are classes."
    )


def _are_masks_of(masks: list[Path], photos: list[Path]) -> bool:
    return len(masks) > 2 and all(
        looks_like_mask(mask) and not looks_like_mask(photo, named=True) and _size(mask) == _size(photo)
        for mask, photo in zip(masks, photos, strict=True)
    )


def _size(path: Path) -> tuple[int, int] | None:
    with suppress(UnreadableImage), opened(path) as image:
        return image.size
    return None


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    paths = {path for _, path in places_of(tree, photos(tree, options)).values() if path}
    level = options.class_folders or "top"
    return ["classification"] if len({class_at(level, path) for path in paths}) > 1 else []


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    images = photos(tree, options)
    places = places_of(tree, images)
    labelled = {split for split, path in places.values() if path and path[0].lower() not in _NO_LABEL}
    unlabelled = {split for split, _ in places.values() if split and split not in labelled}
    used = {(split, path) for split, path in places.values() if path and split not in unlabelled}
    nested = any(len(path) > 1 for _, path in used)
    level = options.class_folders or (choose_level(used) if nested else "top")
    class_of = {path: class_at(level, path) for _, path in used}
    classes = sorted(set(class_of.values()))
    labels = {name: Label(index) for index, name in enumerate(classes)}
    reading = Reading(classes, unlabelled_splits=unlabelled)
    if nested:
        reading.settled["class_folders"] = level
        example = max(class_of, key=lambda path: (len(path), path))
        reading.notes.append(f"{'/'.join(example)} is the class {class_of[example]} (data.class_folders={level})")
    for image in images:
        split, path = places[image.rpartition("/")[0]]
        if split in unlabelled:
            continue
        if not path:
            reading.problems.append(
                Problem(
                    "missing_label", image, "is in no class folder of a known split, and is left out", loses_image=True
                )
            )
        else:
            reading.entries.append(Entry(image, labels[class_of[path]], split))
    return reading
