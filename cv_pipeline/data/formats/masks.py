"""Mask images: in a folder of their own, beside their photos, or named like `photo_mask.png`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cv_pipeline.data.cache import fingerprint
from cv_pipeline.data.formats import mask_pairs
from cv_pipeline.data.formats.class_file import CodedNames, given_names, read_class_file
from cv_pipeline.data.formats.class_levels import are_serial
from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.drawn import UNNAMED
from cv_pipeline.data.formats.folders import places_of
from cv_pipeline.data.formats.good_class import GOOD_NAME
from cv_pipeline.data.formats.json_kinds import json_files
from cv_pipeline.data.formats.mask_classes import has_class_values, instance_coding, number_objects, numbered_objects
from cv_pipeline.data.formats.mask_coding import MaskCoding, decide_coding
from cv_pipeline.data.formats.mask_values import Survey, looks_like_mask, survey_all
from cv_pipeline.data.formats.names import folders, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import Pixels
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import VOID, Mask
from cv_pipeline.targets.mask import Origin
from cv_pipeline.targets.regions import Regions, with_background

_FURTHER_MASK = re.compile(r"mask_\d+$", re.IGNORECASE)
_CITYSCAPES_FRAME = {0, 1, 2, 3, 255}


def why_not(tree: Tree) -> str | None:
    """Where there are masks beside photos, but their names do not pair them."""
    image_of, images, _ = mask_pairs.find_pairs(tree)
    if not image_of or not images or any(image_of.values()):
        return None
    mask = next(iter(image_of))
    if not looks_like_mask(tree.root / mask, named=True) or looks_like_mask(tree.root / images[0]):
        return None
    return (
        f"Masks such as {mask} are not named like images such as {images[0]}. "
        "Give each mask its image's name, or add data.format=folders if these are classes."
    )


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    # The values of a panoptic PNG are no classes.
    is_panoptic = json_files(tree, "panoptic") and not tree.panoptic_labels and not options.format
    if is_panoptic or not mask_pairs.has_masks(tree):
        return []
    tree.claim(mask_pairs.find_pairs(tree).image_of)
    return ["segmentation", *["instance_segmentation"] * (options.task == "instance_segmentation")]


def _unnamed_values(surveys: dict[str, Survey], coding: MaskCoding, names: list[str] | CodedNames) -> Iterator[Problem]:
    """A value past the last name is taken for void. That is usual but not certain, so it is said."""
    if isinstance(names, list) and not coding.by_colour and coding.class_of.get(len(names)) == VOID:
        having = [mask for mask, found in surveys.items() if len(names) in (found.values or ())]
        detail = f"and {len(having) - 1:,} other masks hold the value {len(names)}, which has no class name and is void"
        yield Problem("unknown_mask_value", having[0], detail)


def _coding(tree: Tree, surveys: dict[str, Survey], options: DataOptions, reading: Reading) -> tuple[MaskCoding, bool]:
    """Also whether the classes have names."""
    names = given_names(options.classes, options.colours) or read_class_file(tree)
    listed = list(names.names.values()) if isinstance(names, CodedNames) else names
    # Names for all the values say that they are classes.
    most = max(len(found.counts) for found in surveys.values())
    may_be_objects = not options.mask_classes and (not listed or (len(listed) <= 2 and most > 3))
    if options.mask_classes == "instances" or (may_be_objects and number_objects(tree.root, surveys, options.void)):
        reading.settled["mask_classes"] = "instances"
        reading.notes.append("the masks' values number the objects of one class (data.mask_classes=instances)")
        return instance_coding(surveys, listed, options.void), bool(names)
    coding = decide_coding(surveys, names, options.void)
    if names and options.void is None:
        reading.problems += _unnamed_values(surveys, coding, names)
    return coding, bool(names)


def _folder_classes(tree: Tree, masks: Mapping[str, Mask], images: list[str]) -> dict[str, str]:
    """The class folder of each image whose mask marks something. Empty, unless all have one."""
    places = places_of(tree, images)
    paths = {image: places[image.rpartition("/")[0]][1] for image, mask in masks.items() if mask.counts().get(1)}
    return {image: path[-1] for image, path in paths.items()} if all(paths.values()) else {}


def _union(coding: MaskCoding, paths: list[Path]) -> Pixels:
    planes = [coding.read(path) for path in paths]
    if any(plane.shape != planes[0].shape for plane in planes):
        raise InputError(f"{paths[0]} and {paths[-1].name} are masks of one image, but differ in size. Mend one.")
    return np.asarray(np.max(planes, axis=0))


def mask_entries(
    tree: Tree, pairs: Mapping[str, str], surveys: Mapping[str, Survey], coding: MaskCoding
) -> list[Entry]:
    """An image's `x_mask.png`, `x_mask_1.png` and so on are one mask."""
    further, how, entries = defaultdict(list), fingerprint([], coding), []
    with_first = {pairs[mask] for mask in surveys if not _FURTHER_MASK.search(stem(mask))}
    for mask in surveys:
        if len(coding.classes) == 2 and _FURTHER_MASK.search(stem(mask)):
            if pairs[mask] in with_first:
                further[pairs[mask]].append(mask)
            with_first.add(pairs[mask])
    for mask, found in surveys.items():
        path, image, size = tree.root / mask, pairs[mask], (found.width, found.height)
        if image not in further:
            origin = Origin(path, f"{found.checksum} {how}")
            entries.append(
                Entry(image, Mask(partial(coding.read, path), size, coding.counts(found), origin), None, mask)
            )
        elif mask not in further[image]:
            parts = [mask, *further[image]]
            origin = Origin(path, f"{[surveys[part].checksum for part in parts]} {how}")
            pixels = partial(_union, coding, [tree.root / part for part in parts])
            entries.append(Entry(image, Mask(pixels, size, None, origin), None, mask))
    return entries


def _with_folder_classes(tree: Tree, reading: Reading, images: list[str], options: DataOptions) -> None:
    masks = {entry.name: entry.target for entry in reading.entries if isinstance(entry.target, Mask)}
    kinds = _folder_classes(tree, masks, images) if len(reading.classes) == 2 else {}
    if options.mask_classes and not kinds:
        raise InputError("data.mask_classes=folders needs masks of two values, with their images in class folders.")
    has_good = len(masks) < len(reading.entries) or len(kinds) < len(masks)
    if not options.mask_classes and (
        len(set(kinds.values())) + has_good < 2 or not kinds or are_serial(kinds.values())
    ):
        return
    reading.classes = with_background(sorted(set(kinds.values())))
    reading.settled["mask_classes"] = "folders"
    reading.notes.append("what a mask marks has the class of its image's folder (data.mask_classes=folders)")
    for number, entry in enumerate(reading.entries):
        index = reading.classes.index(kinds[entry.name]) if entry.name in kinds else 0
        target = entry.target.renumbered(np.array([0, index]), len(reading.classes))
        reading.entries[number] = entry._replace(target=target)


def _without_dummies(surveys: dict[str, Survey]) -> dict[str, Survey]:
    """Cityscapes withholds its test labels, and gives masks that mark only the car and the frame."""
    test = {mask: found for mask, found in surveys.items() if "_gtFine_label" in mask and "/test/" in f"/{mask}"}
    levels = [{value for mask in masks for value in surveys[mask].values or ()} for masks in (test, surveys)]
    is_withheld = levels[0] == {255} or (levels[0] <= _CITYSCAPES_FRAME and len(levels[1] - _CITYSCAPES_FRAME) > 4)
    return {mask: found for mask, found in surveys.items() if mask not in test} if is_withheld else surveys


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    image_of, images, beside = mask_pairs.find_pairs(tree)
    reading = Reading([], problems=[orphan(mask, stem(mask)) for mask, image in image_of.items() if image is None])
    pairs = {mask: image for mask, image in image_of.items() if image}
    if not (surveys := _without_dummies(survey_all(tree.root, list(pairs), options.cache_dir, reading.problems))):
        last = reading.problems[-1]
        raise InputError(f"None of the masks under {tree.root} can be read: {last.file}: {last.detail}.")
    as_objects = task == "instance_segmentation"
    if as_objects and options.mask_classes not in (None, "instances"):
        raise InputError(f"For task={task} the masks' values number the objects. Leave out data.mask_classes.")
    if as_objects and not options.mask_classes and has_class_values(tree.root, surveys, options.void):
        raise InputError(
            f"The values of masks such as {next(iter(surveys))} seem to be classes, which cannot tell objects apart. "
            "Use task=segmentation, or add data.mask_classes=instances if each value is one object."
        )
    coding, is_named = _coding(
        tree, surveys, replace(options, mask_classes="instances") if as_objects else options, reading
    )
    reading.classes, listed = coding.classes, tree.listed_splits("Segmentation")

    def split_of(image: str) -> str | None:
        return listed.get(stem(image)) or mask_pairs.split_of(tree, image)

    reading.entries = [
        entry._replace(split=split_of(entry.name) or mask_pairs.split_of(tree, str(entry.label_file)))
        for entry in mask_entries(tree, pairs, surveys, coding)
    ]
    unreadable = {problem.file for problem in reading.problems}
    with_masks = {image for mask, image in pairs.items() if mask in surveys or mask in unreadable}
    # VOC has masks for only the images that its lists name.
    lacking = [name for name in images if name not in with_masks and (not listed or stem(name) in listed)]
    used = {"train", *(entry.split for entry in reading.entries)}
    good = [name for name in lacking if any(map(GOOD_NAME.fullmatch, folders(name)[tree.wrapping :]))]
    good = [name for name in good if split_of(name) in used]
    if good and coding.class_of.get(0) == 0:
        reading.entries += [Entry(name, Regions([], None, tree.root / name), split_of(name), name) for name in good]
        reading.notes.append(f"{len(good):,} images such as {good[0]} need no mask, and are all background")
    if as_objects:
        if void := [code for code, index in coding.class_of.items() if index == VOID]:
            reading.notes.append(f"the value {some(map(str, void))} is no object (data.void)")
        reading.classes = [coding.classes[1] if is_named else UNNAMED]
        reading.entries = list(
            map_with_progress(partial(numbered_objects, tree.root, coding), reading.entries, "Reading masks")
        )
    elif options.mask_classes == "folders" or ((beside or good) and not (options.mask_classes or is_named)):
        _with_folder_classes(tree, reading, images, options)
    reading.settled.setdefault("mask_classes", "values")
    account_for_unlabelled(reading, lacking, split_of)
    if {type(entry.target) for entry in reading.entries if entry.split == "train"} == {Regions}:
        reading.entries = [entry._replace(split=None) for entry in reading.entries]
        reading.notes.append("its own training split has no defects to learn from, so all splits are drawn anew")
    return reading
