"""YOLO: a text file for each image, with rows of boxes or polygons in fractions of its size."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from cv_pipeline.arrays import Floats
from cv_pipeline.data.formats import dota
from cv_pipeline.data.formats.class_file import listed_names
from cv_pipeline.data.formats.common import account_for_unlabelled, as_written, orphan
from cv_pipeline.data.formats.names import folders, split_named, stem
from cv_pipeline.data.formats.objects import (
    FROM_OUTLINES,
    Points,
    has_objects,
    with_outlines,
    with_points,
    wrong_points,
)
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.formats.yolo_pose import Pose
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_bytes, read_text
from cv_pipeline.records import SPLITS, Entry, Problem, Reading
from cv_pipeline.targets import Instances
from cv_pipeline.targets.regions import Regions, box_outline, with_background

_ROW = re.compile(rb"\W*\d[\d.]*([\s,;]+[-+\d.eE]+){4}")
_POLYGON_ROW = re.compile(rb"^[ \t]*(?:[-+\d.eE]+[ \t]+){6}[-+\d.]", re.MULTILINE)
_MOST_UNNAMED_CLASSES = 10_000
_YAML = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

Names = dict[int, str]


class _Row(NamedTuple):
    points: Floats
    """(N, 2) a polygon, or the two corners of a box."""
    label: int
    written: str
    further: list[float]
    """The numbers of its keypoints."""
    keypoints: Points


def _label_files(tree: Tree) -> list[str]:
    return [
        name
        for name in ([] if dota.label_files(tree) else tree.with_suffix(".txt"))
        if tree.images_with_stem(stem(name))
        or ("labels" in map(str.lower, folders(name)) and stem(name) != "classes" and not split_named(stem(name)))
    ]


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    files, found = _label_files(tree), list[str]()
    for content in (read_bytes(tree.root / name).replace(b"\0", b"") for name in files):
        if _ROW.match(content):
            found = ["detection"]
            if _POLYGON_ROW.search(content):
                is_pose = _has_keypoints(_description(tree)[1]) or options.task == "keypoints"
                found += ["keypoints"] if is_pose else ["segmentation", *FROM_OUTLINES]
                break
    found += ["rotated_detection"] * (found == ["detection"] and options.task == "rotated_detection")
    tree.claim(files if found else ())
    return found


class _TextLoader(yaml.BaseLoader):
    def construct_scalar(self, node: Any) -> str:
        """A bare null is no name, while a class may be called 'null' in quotes."""
        return "" if not node.style and node.value in ("null", "Null", "NULL", "~") else str(node.value)


def _descriptions(tree: Tree, files: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The YAML files that name classes, and their content. All is text, so that `no` and `007` survive."""
    for name in sorted(files, key=lambda name: (name.count("/"), stem(name) != "data")):
        try:
            content = yaml.load(read_text(tree.root / name), _TextLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{tree.root / name} is not valid YAML: {' '.join(str(error).split())}") from None
        if isinstance(content, dict) and "names" in content:
            yield name, content


def _description(tree: Tree) -> tuple[str, dict[str, Any]]:
    return next(_descriptions(tree, tree.with_suffix(*_YAML)), ("", {}))


def _has_keypoints(description: dict[str, Any]) -> bool:
    """In a pose data set, keypoints follow the box in each row. They are no polygon."""
    return "kpt_shape" in description


def _described_names(tree: Tree, file: str, names: Any) -> Names:
    numbered = names if isinstance(names, dict) else {str(i): name for i, name in enumerate(names)}
    if isinstance(names, str) or not all(key.isdecimal() and isinstance(name, str) for key, name in numbered.items()):
        raise InputError(f"`names` in {tree.root / file} must be a list of class names, or map numbers to them.")
    if empty := [key for key, name in numbered.items() if not name.strip()]:
        raise InputError(f"`names` in {tree.root / file} gives class {empty[0]} no name. Write one.")
    return dict(sorted((int(key), name) for key, name in numbered.items()))


def _folders_above(folder: str) -> list[str]:
    """From itself up to the root."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _nearest(tree: Tree, names_in: dict[str, Names], homes: list[str]) -> dict[str, Names]:
    """For each of the `homes` that has one above it, the names in the nearest of these files."""
    file_in = {posixpath.dirname(file): file for file in reversed(names_in) if names_in[file]}
    above = {home: [file_in[one] for one in _folders_above(home) if one in file_in] for home in homes}
    used = {files[0] for files in above.values() if files}
    for inner, *others in filter(None, above.values()):
        for outer in others:
            if outer not in used and not names_in[inner].items() <= names_in[outer].items():
                raise InputError(
                    f"{tree.root / inner} and {tree.root / outer} name the classes differently. "
                    "Remove the one that is out of date, or give data.classes."
                )
    return {home: names_in[files[0]] for home, files in above.items() if files}


def _class_names(tree: Tree, label_files: list[str]) -> dict[str, Names]:
    """By folder, as batches may number their classes differently. A YAML file counts before a list."""
    homes = sorted({posixpath.dirname(name) for name in label_files})
    above = {folder for home in homes for folder in _folders_above(home)}
    files = [name for name in tree.with_suffix(*_YAML) if posixpath.dirname(name) in above]
    # One that lies above no labels, and is the only one, is for all of them.
    descriptions = [*_descriptions(tree, files)] or [_description(tree)]
    described = {file: _described_names(tree, file, content["names"]) for file, content in descriptions if file}
    found, listed = _nearest(tree, described, homes), {}
    if (found or not described) and (left := [home for home in homes if home not in found]):
        listed = {file: dict(enumerate(listed_names(tree.root / file))) for file in tree.named(*_NAME_FILES)}
        found |= _nearest(tree, listed, left)
    first = next(iter((*described.values(), *listed.values())), {})
    return {home: found.get(home, first) for home in homes}


def _described_splits(tree: Tree, file: str, description: dict[str, Any]) -> dict[str, str]:
    """Each image's split by the YAML file. Its paths are often dead, so their endings are tried beside it."""
    home = folders(file)

    def find(path: str, existing: set[str]) -> str | None:
        parts = [part for part in path.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]
        return next(filter(existing.__contains__, (posixpath.join(*home, *parts[i:]) for i in range(len(parts)))), None)

    files = set(tree.files)
    places = files | {
        "/".join(parts[: i + 1]) for parts in {tuple(folders(name)) for name in files} for i in range(len(parts))
    }
    splits: dict[str, str] = {}
    for split in SPLITS:
        entry = description.get(split) or []
        paths = [path for path in ([entry] if isinstance(entry, str) else entry) if isinstance(path, str)]
        for place in filter(None, (find(path, places) for path in paths)):
            if place in files:
                listed = [find(line, files) for line in read_text(tree.root / place).splitlines()]
            else:
                listed = [name for name in tree.images if name.startswith(place + "/")]
            # A bare `images` left over from a dead path may hold every split; the folders then know better.
            if place in files or len({tree.split_of(name) for name in listed if name}) == 1:
                splits |= {name: split for name in listed if name and name not in splits}
    return splits


def _parse_rows(tree: Tree, label_file: str, names: Names, keypoints: bool, pose: Pose | None) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(read_text(tree.root / label_file).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, words)
            values, further = (values[:4], values[4:]) if keypoints else (values, [])
            if len(values) == 4:
                x, y, width, height = values
                points = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            elif len(values) >= 6 and len(values) % 2 == 0:
                points = values
            else:
                raise ValueError("expected `class x y width height`, or a class and a polygon")
            if max(values) > 2:
                raise ValueError("coordinates must be fractions of the image's size, not pixels")
            if not label.is_integer() or int(label) not in (names or range(_MOST_UNNAMED_CLASSES)):
                raise ValueError(f"class {words[0]} is not among the class names; data.classes= can give them")
        except ValueError as error:
            raise InputError(f"{tree.root / label_file}, line {line_number}: {error}.") from None
        numbers = f"[{' '.join(words[1:9])}{' …' * (len(words) > 9)}]"
        written = as_written(f"line {line_number}", names[int(label)] if names else words[0], numbers)
        rows.append(
            _Row(
                np.reshape(points, (-1, 2)),
                int(label),
                written,
                further,
                pose.points(int(label), further) if pose else {},
            )
        )
    return rows


def _target(task: str, rows: list[_Row], file: Path, pose: Pose | None) -> Instances | Regions:
    if not has_objects(task):
        # An object with only a box is void, not background.
        shapes = [
            (row.label, [row.points]) if len(row.points) > 2 else (-1, [box_outline(row.points.ravel())])
            for row in rows
        ]
        return Regions(shapes, (1, 1), file)
    corners = [([*row.points.min(0), *row.points.max(0)], row.label, False) for row in rows]
    boxes = Instances.labelled(corners, (1, 1), [row.written for row in rows])
    if pose:
        return with_points(boxes, pose.skeleton, [row.keypoints for row in rows])
    return with_outlines(boxes, task, [[row.points] * (len(row.points) > 2) for row in rows])


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    file, description = _description(tree)
    label_files, given = _label_files(tree), dict(enumerate(options.classes or ()))
    by_folder = {} if given else _class_names(tree, label_files)
    names_of = {name: given or by_folder[posixpath.dirname(name)] for name in label_files}
    pose = Pose(tree.root / file, description) if task == "keypoints" else None
    rows_of = {name: _parse_rows(tree, name, names_of[name], _has_keypoints(description), pose) for name in label_files}
    named = [name for names in (given, *by_folder.values()) for name in names.values()]
    numbers = sorted({row.label for rows in rows_of.values() for row in rows})
    reading = Reading(list(dict.fromkeys(named or map(str, numbers))))
    index_of = {name: index for index, name in enumerate(reading.classes)}
    described = _described_splits(tree, file, description)

    def split_of(image: str) -> str | None:
        return tree.given_splits.get(image) or described.get(image) or tree.split_of(image)

    for label_file, rows in rows_of.items():
        own_split = tree.split_of(label_file)
        candidates = [
            name
            for name in tree.images_with_stem(stem(label_file), near=label_file)
            if tree.split_of(name) in (own_split, None) or not own_split
        ]
        if image := tree.nearest(candidates, label_file):
            names = names_of[label_file]
            numbered = [row._replace(label=index_of[names.get(row.label, str(row.label))]) for row in rows]
            target = _target(task, numbered, tree.root / label_file, pose)
            reading.problems += [
                Problem(
                    "bad_shape",
                    label_file,
                    wrong_points(row.written, len(row.further), pose.count),
                )
                for row in rows
                if pose and row.further and not row.keypoints
            ]
            reading.entries.append(Entry(image, target, split_of(image) or own_split, label_file))
        else:
            reading.problems.append(orphan(label_file, stem(label_file)))
    account_for_unlabelled(reading, tree.images, split_of, background=_target(task, [], tree.root / file, pose))
    return reading if has_objects(task) else reading.with_classes(with_background(reading.classes))
