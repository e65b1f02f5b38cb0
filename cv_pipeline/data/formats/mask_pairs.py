"""Which image files are masks, and which image each belongs to."""

import re
from collections import defaultdict
from typing import NamedTuple

from cv_pipeline.data.formats.mask_values import is_mask_of, looks_like_mask
from cv_pipeline.data.formats.names import Namesakes, folders, split_in_words, stem, suffix
from cv_pipeline.data.formats.tree import Tree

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


_MASK_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm")
_PROBES = 5


class Pairs(NamedTuple):
    image_of: dict[str, str | None]
    """Each mask, with its image if it has one."""
    images: list[str]
    """All that are no masks."""
    beside: bool
    """Whether the masks differ from their photos only by their extension."""


def _masks_beside_photos(tree: Tree) -> dict[str, str | None]:
    """`x.png` beside `x.jpg`, unless it is the same picture in another format."""
    twins = defaultdict[str, list[str]](list)
    for name in tree.images:
        twins[name.rpartition(".")[0]].append(name)
    pairs = [names for names in twins.values() if len(names) == 2]
    for ending in _MASK_SUFFIXES:
        image_of = {one: other for a, b in pairs for one, other in ((a, b), (b, a)) if suffix(one) == ending}
        probes = list(image_of)[:: max(1, len(image_of) // _PROBES)][:_PROBES]
        if 2 * sum(is_mask_of(tree.root / mask, tree.root / image_of[mask]) for mask in probes) > len(probes):
            return dict(image_of)
    return {}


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


def split_of(tree: Tree, name: str) -> str | None:
    inner = (part.removesuffix("annot") for part in reversed(folders(name)[tree.wrapping :]))
    return tree.split_of(name) or next(filter(None, map(split_in_words, inner)), None)


def find_pairs(tree: Tree) -> Pairs:
    return tree.once("mask pairs", lambda: _pair(tree))


def _pair(tree: Tree) -> Pairs:
    if not tree.given_labels and (beside := _masks_beside_photos(tree)):
        return Pairs(beside, [name for name in tree.images if name not in beside], beside=True)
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
        split = split_of(tree, mask)
        masks[mask] = tree.nearest(
            [name for name in candidates if not split or split_of(tree, name) in (split, None)], mask
        )
    return Pairs(masks, images, beside=False)
