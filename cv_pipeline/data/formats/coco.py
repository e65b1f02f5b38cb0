"""COCO JSON, with the files in `annotations/` or beside each split's images."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.formats.names import split_in_words, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_bytes, read_text
from cv_pipeline.records import Entry, Ids, Reading
from cv_pipeline.targets import Instances
from cv_pipeline.targets.regions import Regions, Shape, box_outline, with_background

_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_REGION = re.compile(rb'"segmentation"\s*:\s*(\[\s*\[\s*[-\d]|\{\s*")')
_KEYS = (re.compile(rb'"images"\s*:\s*\['), re.compile(rb'"annotations"\s*:\s*\[\s*\{[^}]*"image_id"'))


def _content(tree: Tree, name: str) -> bytes | None:
    """None for a JSON file of another kind. Searching it is far quicker than parsing it."""
    if stem(name).startswith(_OTHER_COCO_TASKS):
        return None
    # Without its NULs, UTF-16 is found too, and gets a clear refusal later.
    content = read_bytes(tree.root / name).replace(b"\0", b"")
    return content if any(key.search(content) for key in _KEYS) else None


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    found = set()
    for content in filter(None, (_content(tree, name) for name in tree.with_suffix(".json"))):
        found |= {"detection", "segmentation"} if _REGION.search(content) else {"detection"}
    return sorted(found)


def _shape(annotation: dict[str, Any]) -> Shape | None:
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return {"size": list(map(int, shape["size"])), "counts": shape["counts"]}
    return [np.array(polygon, np.float64).reshape(-1, 2) for polygon in shape or () if len(polygon) >= 6] or None


def _corners(annotation: dict[str, Any]) -> list[float]:
    if not annotation.get("bbox") and isinstance(shape := _shape(annotation), list):
        return [*np.vstack(shape).min(0), *np.vstack(shape).max(0)]
    x, y, width, height = map(float, annotation["bbox"])
    return [x, y, x + width, y + height]


def _target(
    options: DataOptions, annotations: list[tuple[int, dict[str, Any]]], frame: tuple[int, int] | None, file: Path
) -> Instances | Regions:
    if options.task == "detection":
        rows = [(_corners(one), label, bool(int(one.get("iscrowd") or 0))) for label, one in annotations]
        return Instances.labelled(rows, frame).with_fields_from([one for _, one in annotations], options.fields)
    # CVAT marks every RLE mask as a crowd, so crowds count here. An object with only a box is void, not background.
    regions: list[tuple[int, Shape]] = []
    for label, annotation in annotations:
        if shape := _shape(annotation):
            regions.append((label, shape))
        else:
            regions.append((-1, [box_outline(_corners(annotation))]))
    return Regions(regions, frame, file)


def _real_categories(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By id, without the unused parent that Roboflow adds."""
    used = {str(annotation["category_id"]) for annotation in document.get("annotations", [])}
    categories = document["categories"]
    parents = {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]}
    return {str(one["id"]): one for one in categories if str(one["id"]) in used or one["name"] not in parents}


def _add_file(reading: Reading, tree: Tree, options: DataOptions, label_file: str, document: dict[str, Any]) -> None:
    assert reading.ids is not None
    index_of_id = {}
    for key, category in _real_categories(document).items():
        name = str(category["name"])
        if name not in reading.classes:
            reading.classes.append(name)
        reading.ids.classes.setdefault(label_file, {}).setdefault(name, category["id"])
        index_of_id[key] = reading.classes.index(name)

    rows = defaultdict(list)
    for annotation in document.get("annotations", []):
        if str(annotation["category_id"]) not in index_of_id:
            raise ValueError(f"category_id {annotation['category_id']!r} is not among its categories")
        rows[str(annotation["image_id"])].append((index_of_id[str(annotation["category_id"])], annotation))

    ids = {str(image["id"]) for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise ValueError("two images have the same id")
    reading.problems += [orphan(label_file, f"with id {key}") for key in rows if key not in ids]
    file_split = tree.given_splits.get(label_file) or split_in_words(stem(label_file)) or tree.split_of(label_file)
    for image in document["images"]:
        found = tree.find_image(image["file_name"], label_file, file_split)
        if found is None:
            reading.problems.append(orphan(label_file, image["file_name"]))
            continue
        reading.ids.images.setdefault(found, (image["id"], label_file))
        if rows:
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            target = _target(
                options, rows.get(str(image["id"]), []), size if min(size) > 1 else None, tree.root / label_file
            )
            reading.entries.append(Entry(found, target, file_split or tree.split_of(found), label_file))
        elif file_split:
            reading.unlabelled_splits.add(file_split)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading = Reading([], ids=Ids())
    files = [name for name in tree.with_suffix(".json") if _content(tree, name)]
    # The training file comes first, so that its order of classes and its ids are the data set's.
    for name in sorted(files, key=lambda name: (split_in_words(stem(name)) or tree.split_of(name)) != "train"):
        document = parse_json(read_text(tree.root / name), tree.root / name)
        try:
            _add_file(reading, tree, options, name, document)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"Cannot read {tree.root / name} as COCO: {fault}. Mend it or export it again.") from None
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading if task == "detection" else reading.with_classes(with_background(reading.classes))
