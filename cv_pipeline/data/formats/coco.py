"""COCO JSON, with the files in `annotations/` or beside each split's images."""

import re
from collections import defaultdict
from typing import Any

from cv_pipeline.data.formats.common import account_for_unlabelled, orphan
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.tree import Tree, split_in_words, stem
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.records import Entry, Ids, Reading
from cv_pipeline.targets import Boxes

_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_KEYS = (re.compile(rb'"images"\s*:\s*\['), re.compile(rb'"categories"\s*:\s*\['))


def _is_coco(tree: Tree, name: str) -> bool:
    if stem(name).startswith(_OTHER_COCO_TASKS):
        return False
    # Searching is far quicker than parsing. Without its NULs, UTF-16 is found too, and gets a clear refusal later.
    content = (tree.root / name).read_bytes().replace(b"\0", b"")
    return any(key.search(content) for key in _KEYS)


def tasks(tree: Tree) -> list[str]:
    return ["detection"] if any(_is_coco(tree, name) for name in tree.with_suffix(".json")) else []


def _find_image(tree: Tree, file_name: str, label_file: str, split: str | None) -> str | None:
    """Paths in the file may be another machine's, so the longest ending that exists here counts."""
    parts = file_name.replace("\\", "/").split("/")
    candidates = tree.images_with_stem(stem(parts[-1]))
    for start in range(len(parts)):
        if found := [name for name in candidates if f"/{name}".endswith("/" + "/".join(parts[start:]))]:
            candidates = found
            break
    return tree.nearest([name for name in candidates if tree.split_of(name) == split] or candidates, label_file)


def _real_categories(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By id, without the unused parent that Roboflow adds."""
    used = {str(annotation["category_id"]) for annotation in document.get("annotations", [])}
    categories = document["categories"]
    parents = {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]}
    return {str(one["id"]): one for one in categories if str(one["id"]) in used or one["name"] not in parents}


def _add_file(reading: Reading, tree: Tree, label_file: str, document: dict[str, Any]) -> None:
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
        x, y, width, height = map(float, annotation["bbox"])
        label, crowd = index_of_id[str(annotation["category_id"])], bool(int(annotation.get("iscrowd") or 0))
        rows[str(annotation["image_id"])].append(((x, y, x + width, y + height), label, crowd))

    ids = {str(image["id"]) for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise ValueError("two images have the same id")
    reading.problems += [orphan(label_file, f"with id {key}") for key in rows if key not in ids]
    file_split = split_in_words(stem(label_file)) or tree.split_of(label_file)
    for image in document["images"]:
        found = _find_image(tree, image["file_name"], label_file, file_split)
        if found is None:
            reading.problems.append(orphan(label_file, image["file_name"]))
            continue
        reading.ids.images.setdefault(found, (image["id"], label_file))
        if rows:
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            boxes = Boxes.labelled(rows.get(str(image["id"]), []), size if min(size) > 1 else None)
            reading.entries.append(Entry(found, boxes, file_split or tree.split_of(found), label_file))
        elif file_split:
            reading.unlabelled_splits.add(file_split)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    reading = Reading([], ids=Ids())
    files = [name for name in tree.with_suffix(".json") if _is_coco(tree, name)]
    # The training file comes first, so that its order of classes and its ids are the data set's.
    for name in sorted(files, key=lambda name: (split_in_words(stem(name)) or tree.split_of(name)) != "train"):
        document = parse_json(read_text(tree.root / name), tree.root / name)
        try:
            _add_file(reading, tree, name, document)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"Cannot read {tree.root / name} as COCO: {fault}. Mend it or export it again.") from None
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading
