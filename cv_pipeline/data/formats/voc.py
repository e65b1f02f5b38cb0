"""Pascal VOC: one XML file of boxes for each image."""

import re
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from cv_pipeline.data.formats.common import account_for_unlabelled, as_written, orphan
from cv_pipeline.data.formats.names import folders, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_bytes
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Instances


class _Annotation(NamedTuple):
    file_name: str
    size: tuple[int, int] | None
    objects: list[tuple[list[float], str, bool]]
    written: list[str]


def _places(content: bytes, count: int) -> list[str]:
    """Of each object. The parser keeps no line numbers, so they are given only where a search agrees with it."""
    before = re.split(rb"<object[ >]", content)[:-1]
    if len(before) != count or b"\n" not in content.strip():
        return [f"object {number}" for number in range(1, count + 1)]
    return [f"line {1 + breaks}" for breaks in accumulate(part.count(b"\n") for part in before)]


def _number(parent: Element, path: str) -> float:
    text = (parent.findtext(path) or "").strip()
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"<{path}> holds {text!r}, which is no number") from None


def _parse(path: Path) -> _Annotation | None:
    """None for an XML file of another kind."""
    content = read_bytes(path)
    try:
        root = ElementTree.fromstring(content)
        if root.tag != "annotation":
            return None
        objects = []
        # Direct children only: a `part` is not an object of its own.
        for element in root.findall("object"):
            name = (element.findtext("name") or "").strip()
            if not name:
                raise ValueError("an <object> has no <name>")
            corners = [_number(element, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
            objects.append((corners, name, (element.findtext("difficult") or "").strip().lower() in ("1", "true")))
        sides = [
            round(_number(root, key)) for key in ("size/width", "size/height") if (root.findtext(key) or "").strip()
        ]
    except (ParseError, DefusedXmlException, ValueError, OverflowError, LookupError) as error:
        raise InputError(f"Cannot read {path} as Pascal VOC: {error}. Mend or remove the file.") from None
    size = (sides[0], sides[1]) if len(sides) == 2 and min(sides) > 1 else None
    written = [
        as_written(place, name, "[{:g}, {:g}, {:g}, {:g}]".format(*corners))
        for place, (corners, name, _) in zip(_places(content, len(objects)), objects, strict=True)
    ]
    return _Annotation((root.findtext("filename") or "").strip().replace("\\", "/"), size, objects, written)


def _photos(tree: Tree, names: list[str]) -> list[str]:
    return [
        name for name in names if not any(part.startswith("Segmentation") for part in folders(name)[tree.wrapping :])
    ]


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    files = [name for name in tree.with_suffix(".xml") if name not in tree.claimed]
    if not any(_parse(tree.root / name) for name in files[:20]):
        return []
    tree.claim(files)
    return ["detection"]


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    annotations = {name: parsed for name in tree.with_suffix(".xml") if (parsed := _parse(tree.root / name))}
    objects = [one for annotation in annotations.values() for one in annotation.objects]
    reading = Reading(sorted({name for _, name, _ in objects}))
    index_of = {name: index for index, name in enumerate(reading.classes)}
    # VOC counts pixels from 1 with both ends included. Tools that count from 0 or write fractions give themselves away.
    origin = int(all(value >= 1 and value.is_integer() for corners, _, _ in objects for value in corners))
    listed = tree.listed_splits("Main")

    def split_of(image: str) -> str | None:
        return listed.get(stem(image)) or tree.split_of(image)

    named_by_stem = {stem(name) for name in annotations}
    for label_file, annotation in annotations.items():
        # `filename` is often stale, so it is asked only when no image has the XML file's own name.
        candidates = tree.images_with_stem(stem(label_file), near=label_file)
        if not candidates and stem(annotation.file_name) not in named_by_stem:
            candidates = tree.images_with_stem(stem(annotation.file_name))
        image = tree.nearest(_photos(tree, candidates), label_file)
        if image is None:
            reading.problems.append(orphan(label_file, annotation.file_name or stem(label_file)))
            continue
        split = split_of(image) or tree.split_of(label_file)
        if listed and split is None:
            reading.problems.append(Problem("unlisted", image, "is in none of the ImageSets lists and is left out"))
            continue
        rows = []
        for (x0, y0, x1, y1), name, difficult in annotation.objects:
            # A click without a drag stays without area, instead of growing to one pixel.
            shift = origin if x0 != x1 and y0 != y1 else 0
            rows.append(
                ((min(x0, x1) - shift, min(y0, y1) - shift, max(x0, x1), max(y0, y1)), index_of[name], difficult)
            )
        boxes = Instances.labelled(rows, annotation.size, annotation.written)
        reading.entries.append(Entry(image, boxes, split, label_file))

    unlisted = {problem.file for problem in reading.problems}
    account_for_unlabelled(reading, (name for name in _photos(tree, tree.images) if name not in unlisted), split_of)
    return reading
