"""Which image files are masks, and which image each belongs to."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from cv_pipeline.data.formats.mask_values import is_mask_of, looks_like_mask
from cv_pipeline.data.formats.names import Namesakes, folders, split_in_words, stem
from cv_pipeline.data.formats.tree import Tree

_MASK_FOLDER = re.compile(
    r"(.*[-_ ]|train|val|test)?(masks?|labels?|annot(ations?)?|anns?|ann_dir|gts?|gtfine|ground[-_ ]?truths?|trimaps?"
    r"|seg(mentation)?s?|segmentationclass(png)?)",
    re.IGNORECASE,
)
_MASK_ENDING = re.compile(
    r"[-_. ](masks?|labels?|gt|seg|segmentation|annotation|L|mask_\d+)$|^(mask|label|gt|seg)$", re.IGNORECASE
)
_MASK_BEGINNING = re.compile(r"^(mask|label|gt|seg)[-_ ]?", re.IGNORECASE)
_IMAGE_WORD = re.compile(r"[-_. ](image|img|sat)$|^(image|img)[-_ ]?", re.IGNORECASE)


_MASK_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm")
_CITYSCAPES = re.compile(r"([^/]+)_gt((?:Fine|Coarse)_\w+)\.png$")
_OBJECT_FOLDER = re.compile(r"(^|/)SegmentationObject(PNG)?(/|$)")
_PROBES = 5


class Pairs(NamedTuple):
    image_of: dict[str, str | None]
    """Each mask, with its image if it has one."""
    images: list[str]
    """All that are no masks."""
    beside: bool
    """Whether the masks lie among their photos, under names that do not say that they are masks."""


def _confirmed(tree: Tree, image_of: Mapping[str, str]) -> bool:
    probes = list(image_of)[:: max(1, len(image_of) // _PROBES)][:_PROBES]
    return 2 * sum(is_mask_of(tree.root / mask, tree.root / image_of[mask]) for mask in probes) > len(probes)


def _masks_beside_photos(tree: Tree) -> dict[str, str]:
    """`x.png` or `x_anything.png` beside `x.jpg`, if it looks like a mask and is not the same picture."""
    if not any(name.lower().endswith(_MASK_SUFFIXES) for name in tree.images):
        return {}
    bases = [name.rpartition(".")[0] for name in tree.images]
    first, last = dict(zip(bases[::-1], tree.images[::-1], strict=True)), dict(zip(bases, tree.images, strict=True))
    by_ending = defaultdict[str, dict[str, str]](dict)
    for name, base in zip(tree.images, bases, strict=True):
        if first[base] != last[base]:
            by_ending[name[len(base) :].lower()][name] = last[base] if name == first[base] else first[base]
        elif not base[-1:].isdigit() and (cut := max(map(base.rfind, "_-."))) > 0 and base[:cut] in first:
            by_ending[name[cut:].lower()][name] = first[base[:cut]]
    for ending, image_of in by_ending.items():
        is_candidate = ending.endswith(_MASK_SUFFIXES) and not _MASK_ENDING.search(ending.rpartition(".")[0])
        if is_candidate and 20 * len(image_of) > len(tree.images) and _confirmed(tree, image_of):
            return image_of
    return {}


def _cityscapes(tree: Tree) -> Pairs | None:
    """Of a frame's several label files, the one that holds the classes to train on."""
    labels = {name: match for name in tree.images if "_gt" in name and (match := _CITYSCAPES.search(name))}
    if not labels:
        return None
    kinds = ("Fine_labelTrainIds", "Fine_labelIds", "Coarse_labelTrainIds", "Coarse_labelIds", "Fine_color")
    kind = next((kind for kind in kinds if any(match[2] == kind for match in labels.values())), None)
    images = [name for name in tree.images if name not in labels]
    frames = {stem(name).removesuffix("_leftImg8bit"): name for name in images}
    tree.claim(labels)
    return Pairs({name: frames.get(match[1]) for name, match in labels.items() if match[2] == kind}, images, False)


def _mask_folders(tree: Tree) -> set[str]:
    """Folders named for masks, and those that hold mask-like twins of another folder's photos."""
    found = set()
    for folder, names in tree.contents.items():
        parts = folder.split("/")[tree.wrapping :]
        probes = names[:: max(1, len(names) // 3)][:3]
        twins = [[other for other in tree.images_with_stem(stem(name))[:2] if other != name] for name in probes]
        if any(map(_MASK_FOLDER.fullmatch, parts)):
            # A class of photos may be called `mask`.
            is_masks = any(looks_like_mask(tree.root / name, named=True) for name in probes)
        else:
            pairs = [(name, others[0]) for name, others in zip(probes, twins, strict=True) if others]
            is_masks = (
                not _OBJECT_FOLDER.search(folder)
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


def split_of(tree: Tree, name: str) -> str | None:
    inner = (part.removesuffix("annot") for part in reversed(folders(name)[tree.wrapping :]))
    return tree.split_of(name) or next(filter(None, map(split_in_words, inner)), None)


def find_pairs(tree: Tree) -> Pairs:
    return tree.once("mask pairs", lambda: _pair(tree))


def has_masks(tree: Tree) -> bool:
    paired = [mask for mask, image in find_pairs(tree).image_of.items() if image][:_PROBES]
    return tree.once("has masks", lambda: any(looks_like_mask(tree.root / mask, named=True) for mask in paired))


def _pair(tree: Tree) -> Pairs:
    if pairs := _cityscapes(tree):
        return pairs
    if not tree.given_labels and (beside := _masks_beside_photos(tree)):
        return Pairs(dict(beside), [name for name in tree.images if name not in beside], beside=True)
    mask_folders = {name.rpartition("/")[0] for name in tree.given_labels} or _mask_folders(tree)
    masks = dict.fromkeys(
        name for name in tree.images if name.rpartition("/")[0] in mask_folders or _MASK_ENDING.search(stem(name))
    )
    objects = {name for folder, names in tree.contents.items() if _OBJECT_FOLDER.search(folder) for name in names}
    images = [name for name in tree.images if name not in masks and name not in objects]
    if not masks:
        return Pairs(masks, images, beside=False)
    tree.claim(objects)
    # A mask may repeat its image's whole name, as in `photo.jpg.png`.
    by_stem = Namesakes(
        (key, name) for name in images for key in {stem(name), _IMAGE_WORD.sub("", stem(name)), name.rpartition("/")[2]}
    )
    for mask in masks:
        keys = stem(mask), _MASK_ENDING.sub("", stem(mask)), _MASK_BEGINNING.sub("", stem(mask))
        candidates = next(filter(None, (by_stem.get(key, near=mask) for key in keys)), [])
        split = split_of(tree, mask)
        masks[mask] = tree.nearest(
            [name for name in candidates if not split or split_of(tree, name) in (split, None)], mask
        )
    return Pairs(masks, images, beside=False)
