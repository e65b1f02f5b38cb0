"""Mask images: in a folder of their own, beside their photos, or named like `photo_mask.png`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.data.formats import mask_pairs
from cv_pipeline.data.formats.class_file import CodedNames, given_names, read_class_file
from cv_pipeline.data.formats.class_levels import are_serial
from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.folders import places_of
from cv_pipeline.data.formats.mask_coding import MaskCoding, decide_coding
from cv_pipeline.data.formats.mask_values import Survey, looks_like_mask, survey
from cv_pipeline.data.formats.names import stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import VOID, Mask
from cv_pipeline.targets.mask import Origin
from cv_pipeline.targets.regions import with_background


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
    paired = [mask for mask, image in mask_pairs.find_pairs(tree).image_of.items() if image]
    return ["segmentation"] if any(looks_like_mask(tree.root / mask, named=True) for mask in paired[:5]) else []


def _unnamed_values(surveys: dict[str, Survey], coding: MaskCoding, names: list[str] | CodedNames) -> Iterator[Problem]:
    """A value past the last name is taken for void. That is usual but not certain, so it is said."""
    if isinstance(names, list) and not coding.by_colour and coding.class_of.get(len(names)) == VOID:
        having = [mask for mask, found in surveys.items() if len(names) in (found.values or ())]
        detail = f"and {len(having) - 1:,} other masks hold the value {len(names)}, which has no class name and is void"
        yield Problem("unknown_mask_value", having[0], detail)


def _kinds(tree: Tree, marked: list[str], images: list[str]) -> dict[str, str]:
    """The class folder of each image whose mask marks something."""
    places = places_of(tree, images)
    paths = {image: places[image.rpartition("/")[0]][1] for image in marked}
    return {image: path[-1] for image, path in paths.items()} if all(paths.values()) else {}


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    image_of, images, beside = mask_pairs.find_pairs(tree)
    problems = [orphan(mask, stem(mask)) for mask, image in image_of.items() if image is None]
    pairs = {mask: image for mask, image in image_of.items() if image}
    paths = [tree.root / mask for mask in pairs]
    facts = remembered(
        options.cache_dir, fingerprint(paths, "masks"), lambda: list(map_with_progress(survey, paths, "Reading masks"))
    )
    surveys = {}
    for mask, fact in zip(pairs, facts, strict=True):
        if isinstance(fact, str):
            problems.append(Problem("unreadable", mask, fact, loses_image=True))
        else:
            surveys[mask] = Survey(*fact)
    if not surveys:
        raise InputError(
            f"None of the masks under {tree.root} can be read: {problems[-1].file}: {problems[-1].detail}."
        )

    names = given_names(options.classes, options.colours) or read_class_file(tree)
    coding = decide_coding(surveys, names, options.void)
    if names and options.void is None:
        problems += _unnamed_values(surveys, coding, names)
    reading = Reading(coding.classes, problems=problems)
    kinds = {}
    if options.mask_classes == "folders" or (beside and not options.mask_classes and not names):
        marked = [pairs[mask] for mask, found in surveys.items() if coding.counts(found).get(1)]
        kinds = _kinds(tree, marked, images) if len(coding.classes) == 2 else {}
        if options.mask_classes and not kinds:
            raise InputError("data.mask_classes=folders needs masks of two values, with their images in class folders.")
        if not options.mask_classes and (len(set(kinds.values())) < 2 or are_serial(kinds.values())):
            kinds = {}
    if kinds:
        reading.classes = with_background(sorted(set(kinds.values())))
        reading.settled["mask_classes"] = "folders"
        reading.notes.append("what a mask marks has the class of its image's folder (data.mask_classes=folders)")
    listed = tree.listed_splits("Segmentation")

    def split_of(image: str) -> str | None:
        return listed.get(stem(image)) or mask_pairs.split_of(tree, image)

    how = fingerprint([], coding)
    for mask, found in surveys.items():
        path, image = tree.root / mask, pairs[mask]
        origin = Origin(path, f"{found.checksum} {how}")
        target = Mask(partial(coding.read, path), (found.width, found.height), coding.counts(found), origin)
        if kinds:
            kind = reading.classes.index(kinds[image]) if image in kinds else 0
            target = target.renumbered(np.array([0, kind]), len(reading.classes))
        reading.entries.append(Entry(image, target, split_of(image) or mask_pairs.split_of(tree, mask), mask))
    with_masks = set(pairs.values())
    # VOC has masks for only the images that its lists name.
    wanted = (name for name in images if name not in with_masks and (not listed or stem(name) in listed))
    account_for_unlabelled(reading, wanted, split_of)
    return reading
