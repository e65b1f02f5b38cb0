"""COCO JSON, with the files in `annotations/` or beside each split's images."""

from collections import defaultdict
from collections.abc import Container
from typing import Any

from cv_pipeline.data.formats import coco_objects
from cv_pipeline.data.formats.common import account_for_unlabelled, class_name, orphan, reading_as
from cv_pipeline.data.formats.json_kinds import json_files
from cv_pipeline.data.formats.names import split_in_words, stem
from cv_pipeline.data.formats.objects import has_objects
from cv_pipeline.data.formats.sheets import Sheet, read_sheets, tasks_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.records import Entry, Ids, Problem, Reading
from cv_pipeline.targets import Instances
from cv_pipeline.targets.keypoints import Skeleton
from cv_pipeline.targets.regions import Regions, with_background

_OTHER_COCO_TASKS = ("person_keypoints_", "keypoints", "stuff_")


def _object_files(tree: Tree, task: str | None = None) -> list[str]:
    """The files of instances. Keypoints and stuff repeat some of their objects, and count only without them."""
    if task == "keypoints":
        return json_files(tree, "coco keypoints")
    files = json_files(tree, "coco objects")
    for prefixes in (_OTHER_COCO_TASKS, _OTHER_COCO_TASKS[2:]):
        if found := [name for name in files if not stem(name).startswith(prefixes)]:
            return found
    return files


def _tag_sheets(tree: Tree) -> list[Sheet]:
    """From files whose annotations give a class and no place."""
    sheets = []
    for name in json_files(tree, "coco labels"):
        document, tags = parse_json(read_text(tree.root / name), tree.root / name), defaultdict(list)
        with reading_as("COCO", tree.root / name):
            names = {key: one["name"] for key, one in _real_categories(document).items()}
            for annotation in document["annotations"]:
                tags[str(annotation["image_id"])].append(names[_category(annotation, names)])
            split = _split_of_file(tree, name)
            sheets += [
                Sheet([one["file_name"]], name, split, None, tags=tags[str(one["id"])]) for one in document["images"]
            ]
    return sheets


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    for kind in ("objects", "labels", "captions", "list"):
        tree.claim(json_files(tree, f"coco {kind}"))
    objects, found = _object_files(tree), []
    if not objects or options.task in ("classification", "multilabel"):
        found = tasks_of(tree.once("coco tags", lambda: _tag_sheets(tree)), options)
    # A list of images alone is labels that were lost, unless other labels are there.
    if objects or (json_files(tree, "coco list") and not found and not json_files(tree, "panoptic")):
        has_regions, is_turned = (
            set(objects) & set(json_files(tree, f"coco {kind}")) for kind in ("regions", "turned")
        )
        found += ["detection", *["segmentation", "instance_segmentation"] * bool(has_regions)]
        found += ["rotated_detection"] * bool(has_regions or is_turned or options.task == "rotated_detection")
        found += ["keypoints"] * bool(json_files(tree, "coco keypoints"))
    return found


def _split_of_file(tree: Tree, name: str) -> str | None:
    return tree.given_splits.get(name) or split_in_words(stem(name)) or tree.split_of(name)


def _category(annotation: dict[str, Any], known: Container[str]) -> str:
    if (key := str(annotation["category_id"])) not in known:
        raise ValueError(f"category_id {annotation['category_id']!r} is not among its categories")
    return key


def _real_categories(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By id, without the unused parent that Roboflow adds."""
    used = {str(annotation["category_id"]) for annotation in document.get("annotations", [])}
    categories = [one | {"name": class_name(one["name"], f"category {one['id']}")} for one in document["categories"]]
    parents = {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]}
    return {str(one["id"]): one for one in categories if str(one["id"]) in used or one["name"] not in parents}


def _add_file(
    reading: Reading, tree: Tree, options: DataOptions, label_file: str, document: dict[str, Any], skeleton: Skeleton
) -> None:
    assert reading.ids is not None
    index_of_id = {}
    for key, category in _real_categories(document).items():
        name = category["name"]
        if name not in reading.classes:
            reading.classes.append(name)
        reading.ids.classes.setdefault(label_file, {}).setdefault(name, category["id"])
        index_of_id[key] = reading.classes.index(name)

    rows = defaultdict(list)
    for annotation in document.get("annotations", []):
        rows[str(annotation["image_id"])].append((index_of_id[_category(annotation, index_of_id)], annotation))

    ids = {str(image["id"]) for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise ValueError("two images have the same id")
    reading.problems += [orphan(label_file, f"with id {key}") for key in rows if key not in ids]
    file_split, reader = (
        _split_of_file(tree, label_file),
        coco_objects.Reader(options, reading.classes, skeleton, document),
    )
    target: Instances | Regions
    for image in document["images"]:
        found = tree.find_image(image["file_name"], label_file, file_split)
        if found is None:
            reading.problems.append(orphan(label_file, image["file_name"]))
            continue
        reading.ids.images.setdefault(found, (image["id"], label_file))
        if rows:
            size = int(image.get("width") or 0), int(image.get("height") or 0)
            annotations, frame = rows.get(str(image["id"]), []), size if min(size) > 1 else None
            if has_objects(options.task):
                target, faults = reader.objects(annotations, frame)
                reading.problems += [Problem.in_labels("bad_shape", label_file, found, fault) for fault in faults]
            else:
                target = coco_objects.regions(annotations, frame, tree.root / label_file)
            reading.entries.append(Entry(found, target, file_split or tree.split_of(found), label_file))
        elif file_split:
            reading.unlabelled_splits.add(file_split)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    if task in ("classification", "multilabel"):
        return read_sheets(tree, tree.once("coco tags", lambda: _tag_sheets(tree)), task)
    reading, objects = Reading([], ids=Ids()), _object_files(tree, task)
    documents = {
        name: parse_json(read_text(tree.root / name), tree.root / name) for name in objects if task == "keypoints"
    }
    skeleton = coco_objects.skeleton(documents, tree.root)
    # A file without annotations tells of a split without labels, unless it only repeats a labelled one.
    labelled = {_split_of_file(tree, name) for name in objects}
    lists = [name for name in json_files(tree, "coco list") if _split_of_file(tree, name) not in labelled]
    # The training file comes first, so that its order of classes and its ids are the data set's.
    for name in sorted(
        objects + lists, key=lambda name: (split_in_words(stem(name)) or tree.split_of(name)) != "train"
    ):
        document = documents.get(name) or parse_json(read_text(tree.root / name), tree.root / name)
        with reading_as("COCO", tree.root / name):
            _add_file(reading, tree, options, name, document, skeleton)
    account_for_unlabelled(reading, tree.images, tree.split_of)
    return reading if has_objects(task) else reading.with_classes(with_background(reading.classes))
