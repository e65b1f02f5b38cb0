"""Mask images: in a folder of their own under their images' names, or named like `photo_mask.png`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial

from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.data.formats.class_file import CodedNames, given_names, read_class_file
from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.mask_coding import MaskCoding, decide_coding
from cv_pipeline.data.formats.mask_values import Survey, looks_like_mask, survey
from cv_pipeline.data.formats.names import Namesakes, folders, split_in_words, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import VOID, Mask
from cv_pipeline.targets.mask import Origin

_MASK_FOLDER = re.compile(
    r"(.*[-_ ]|train|val|test)?(masks?|labels?|annot(ations?)?|anns?|ann_dir|gts?|gtfine|ground[-_ ]?truths?|trimaps?"
    r"|seg(mentation)?s?|segmentationclass)",
    re.IGNORECASE,
)
_MASK_ENDING = re.compile(
    r"[-_. ](masks?|labels?|gt|seg|segmentation|annotation|L)$|^(mask|label|gt|seg)$", re.IGNORECASE
)
_MASK_BEGINNING = re.compile(r"^(mask|label|gt|seg)[-_ ]?", re.IGNORECASE)
_IMAGE_WORD = re.compile(r"[-_. ](image|img|sat)$|^(image|img)[-_ ]?", re.IGNORECASE)


def _mask_folders(tree: Tree) -> set[str]:
    """Folders named for masks, and those that hold mask-like twins of another folder's photos."""
    contents = defaultdict(list)
    for name in tree.images:
        contents[name.rpartition("/")[0]].append(name)
    found = set()
    for folder, names in contents.items():
        parts = folder.split("/")[tree.wrapping :]
        probes = names[:: max(1, len(names) // 3)][:3]
        twins = [[other for other in tree.images_with_stem(stem(name))[:2] if other != name] for name in probes]
        if any(map(_MASK_FOLDER.fullmatch, parts)):
            # A class of photos may be called `mask`.
            is_masks = any(looks_like_mask(tree.root / name, named=True) for name in probes)
        else:
            pairs = [(name, others[0]) for name, others in zip(probes, twins, strict=True) if others]
            is_masks = (
                "SegmentationObject" not in parts
                and len(pairs) == len(probes)
                and any(looks_like_mask(tree.root / name) for name, _ in pairs)
                and all(
                    looks_like_mask(tree.root / name, named=True) and not looks_like_mask(tree.root / other, named=True)
                    for name, other in pairs
                )
            )
        if is_masks:
            found.add(folder)
    return found


def _split_of(tree: Tree, name: str) -> str | None:
    inner = (part.removesuffix("annot") for part in reversed(folders(name)[tree.wrapping :]))
    return tree.split_of(name) or next(filter(None, map(split_in_words, inner)), None)


@lru_cache(maxsize=1)
def _pair(tree: Tree) -> tuple[dict[str, str | None], list[str]]:
    """Each mask with its image if it has one, and all the images that are no masks."""
    mask_folders = {name.rpartition("/")[0] for name in tree.given_labels} or _mask_folders(tree)
    masks = dict.fromkeys(
        name for name in tree.images if name.rpartition("/")[0] in mask_folders or _MASK_ENDING.search(stem(name))
    )
    images = [name for name in tree.images if name not in masks and "SegmentationObject" not in folders(name)]
    # A mask may repeat its image's whole name, as in `photo.jpg.png`.
    by_stem = Namesakes(
        (key, name) for name in images for key in {stem(name), _IMAGE_WORD.sub("", stem(name)), name.rpartition("/")[2]}
    )
    for mask in masks:
        keys = stem(mask), _MASK_ENDING.sub("", stem(mask)), _MASK_BEGINNING.sub("", stem(mask))
        candidates = next(filter(None, (by_stem.get(key, near=mask) for key in keys)), [])
        split = _split_of(tree, mask)
        masks[mask] = tree.nearest(
            [name for name in candidates if not split or _split_of(tree, name) in (split, None)], mask
        )
    return masks, images


def why_not(tree: Tree) -> str | None:
    """Where there are masks beside photos, but their names do not pair them."""
    image_of, images = _pair(tree)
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
    paired = [mask for mask, image in _pair(tree)[0].items() if image]
    return ["segmentation"] if any(looks_like_mask(tree.root / mask, named=True) for mask in paired[:5]) else []


def _unnamed_values(surveys: dict[str, Survey], coding: MaskCoding, names: list[str] | CodedNames) -> Iterator[Problem]:
    """A value past the last name is taken for void. That is usual but not certain, so it is said."""
    if isinstance(names, list) and not coding.by_colour and coding.class_of.get(len(names)) == VOID:
        having = [mask for mask, found in surveys.items() if len(names) in (found.values or ())]
        detail = f"and {len(having) - 1:,} other masks hold the value {len(names)}, which has no class name and is void"
        yield Problem("unknown_mask_value", having[0], detail)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    image_of, images = _pair(tree)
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
    listed = tree.listed_splits("Segmentation")

    def split_of(image: str) -> str | None:
        return listed.get(stem(image)) or _split_of(tree, image)

    how = fingerprint([], coding)
    for mask, found in surveys.items():
        path, image = tree.root / mask, pairs[mask]
        origin = Origin(path, f"{found.checksum} {how}")
        target = Mask(partial(coding.read, path), (found.width, found.height), coding.counts(found), origin)
        reading.entries.append(Entry(image, target, split_of(image) or _split_of(tree, mask), mask))
    with_masks = set(pairs.values())
    # VOC has masks for only the images that its lists name.
    wanted = (name for name in images if name not in with_masks and (not listed or stem(name) in listed))
    account_for_unlabelled(reading, wanted, split_of)
    return reading
