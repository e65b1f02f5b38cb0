"""COCO panoptic: a PNG of segment ids for each image, and a JSON file that gives each segment's class."""

from functools import partial
from typing import Any

from cv_pipeline.data.cache import fingerprint
from cv_pipeline.data.formats.common import account_for_unlabelled, class_name, orphan, reading_as
from cv_pipeline.data.formats.json_kinds import json_files
from cv_pipeline.data.formats.mask_coding import MaskCoding
from cv_pipeline.data.formats.mask_values import survey_all
from cv_pipeline.data.formats.names import Namesakes, split_in_words, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.records import Entry, Reading
from cv_pipeline.targets import VOID, Mask
from cv_pipeline.targets.mask import Origin


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    tree.claim(files := json_files(tree, "panoptic"))
    return ["segmentation"] if files else []


def _colour(segment_id: int) -> int:
    """An id is R + 256 G + 65536 B."""
    return int.from_bytes(segment_id.to_bytes(3, "little"))


def _find_mask(tree: Tree, pngs: Namesakes, written: str, label_file: str) -> str | None:
    candidates = pngs.get(stem(written), near=f"{stem(label_file)}/{written}")
    for word in (f"/{stem(label_file)}/", "panoptic", "annot", "mask"):
        if found := [name for name in candidates if word in f"/{name}"]:
            return tree.nearest(found, label_file)
    return tree.nearest(candidates, label_file)


def _add_file(
    tree: Tree, name: str, reading: Reading, pngs: Namesakes
) -> dict[str, tuple[str, str | None, dict[int, int]]]:
    """For each mask: its image as written, its split, and the class of each colour."""
    document: Any = parse_json(read_text(tree.root / name), tree.root / name)
    split, found = tree.given_splits.get(name) or split_in_words(stem(name)) or tree.split_of(name), {}
    with reading_as("COCO panoptic", tree.root / name):
        names = {str(one["id"]): class_name(one["name"], f"category {one['id']}") for one in document["categories"]}
        reading.classes = list(dict.fromkeys([*reading.classes, *names.values()]))
        index_of = {key: reading.classes.index(name) for key, name in names.items()}
        images = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        for annotation in document["annotations"]:
            segments = annotation["segments_info"]
            if unknown := [one["category_id"] for one in segments if str(one["category_id"]) not in index_of]:
                raise ValueError(f"category_id {unknown[0]!r} is not among its categories")
            classes = {_colour(int(one["id"])): index_of[str(one["category_id"])] for one in segments}
            if mask := _find_mask(tree, pngs, annotation["file_name"], name):
                found[mask] = images[str(annotation["image_id"])], split, classes
            else:
                reading.problems.append(orphan(name, annotation["file_name"]))
    return found


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading, pngs = Reading([]), Namesakes((stem(name), name) for name in tree.with_suffix(".png"))
    masks = {name: _add_file(tree, name, reading, pngs) for name in json_files(tree, "panoptic")}
    tree.set_aside({mask for found in masks.values() for mask in found})
    if len(reading.classes) > VOID:
        raise InputError(f"{tree.root} has {len(reading.classes)} panoptic categories, and masks take up to {VOID}.")
    for name, found in masks.items():
        for mask, survey in survey_all(tree.root, list(found), options.cache_dir, reading.problems).items():
            written, split, classes = found[mask]
            # Cityscapes names its images after their masks.
            written = written.replace("_gtFine_leftImg8bit", "_leftImg8bit")
            if (image := tree.find_image(written, name, split)) is None:
                reading.problems.append(orphan(name, written))
                continue
            if unknown := set(survey.colours) - classes.keys() - {0}:
                raise InputError(
                    f"{tree.root / mask} holds the segment {_colour(min(unknown))}, which {name} does not list. "
                    "Export both again."
                )
            # Id 0 is what nobody labelled.
            coding = MaskCoding([], True, {colour: classes.get(colour, VOID) for colour in sorted(survey.colours)})
            origin = Origin(tree.root / mask, f"{survey.checksum} {fingerprint([], coding)}")
            size = survey.width, survey.height
            target = Mask(partial(coding.read, tree.root / mask), size, coding.counts(survey), origin)
            reading.entries.append(Entry(image, target, split or tree.split_of(image), name))
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading
