"""CVAT's own XML: `CVAT for images 1.1`, and `CVAT for video 1.1` with its frames."""

from collections import defaultdict
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from cv_pipeline.data.formats.common import class_name, reading_as
from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.names import split_in_words, stem
from cv_pipeline.data.formats.objects import Points
from cv_pipeline.data.formats.shapes import ellipse, turned, turned_box
from cv_pipeline.data.formats.sheets import Sheet, read_sheets, tasks_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import read_bytes, read_start
from cv_pipeline.ops import run_lengths
from cv_pipeline.rasters import refuse_oversized
from cv_pipeline.records import Reading
from cv_pipeline.targets.keypoints import HIDDEN, VISIBLE
from cv_pipeline.targets.regions import Shape

_PROBES = 200


def _shape(element: Element, frame: tuple[int, int] | None) -> Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    degrees = float(element.get("rotation") or 0)
    if element.tag == "box":
        return [turned_box(numbers("xtl", "ytl", "xbr", "ybr"), degrees)]
    if element.tag == "ellipse":
        return [turned(ellipse(numbers("cx", "cy"), numbers("rx", "ry")), degrees)]
    if element.tag == "polygon":
        points = np.array([point.split(",") for point in element.attrib["points"].split(";")], np.float64)
        return [points.reshape(len(points), 2)] if len(points) >= 3 else None
    if element.tag == "mask" and frame:
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        refuse_oversized(width, height)
        # Row by row within its own box, starting with the pixels outside the object.
        runs = list(map(int, element.attrib["rle"].split(",")))
        if sum(runs) > width * height:
            raise ValueError("a mask's rle is longer than its width and height allow")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        return run_lengths.encode(
            np.pad(patch, (0, width * height - len(patch))).reshape(height, width), left, top, frame
        )
    return None


def _points(element: Element, label: str) -> Points:
    """Several in one element are an object's, in a fixed order."""
    visibility = 0 if element.get("outside") == "1" else HIDDEN if element.get("occluded") == "1" else VISIBLE
    points = [
        [float(x), float(y), visibility] for x, y in (one.split(",") for one in element.attrib["points"].split(";"))
    ]
    return {label: points[0]} if len(points) == 1 else {str(number): one for number, one in enumerate(points, 1)}


def _drawn(element: Element, owner: Element, frame: tuple[int, int] | None, place: str) -> Drawn:
    """`owner` has the label: the element itself, or its track."""
    label, group = class_name(owner.get("label"), f"a {element.tag} of {place}"), owner.get("group_id", "0")
    drawn = Drawn(label, element.tag, _shape(element, frame), element.tag == "box", None if group == "0" else group)
    if element.tag == "skeleton":
        named = (_points(one, class_name(one.get("label"), f"a point of {place}")) for one in element.findall("points"))
        return drawn._replace(points={name: point for points in named for name, point in points.items()})
    return drawn._replace(points=_points(element, label)) if element.tag == "points" else drawn


def _frame(width: str | None, height: str | None) -> tuple[int, int] | None:
    size = int(float(width or 0)), int(float(height or 0))
    return size if min(size) > 1 else None


def _images(root: Element, name: str, split: str | None) -> list[Sheet]:
    sheets = []
    for image in root.findall("image"):
        written, subset = image.attrib["name"], image.get("subset")
        frame = _frame(image.get("width"), image.get("height"))
        shown = [one for one in image if one.get("outside") != "1"]
        shapes = [_drawn(one, one, frame, written) for one in shown if one.tag != "tag"]
        tags = [class_name(one.get("label"), f"a tag of {written}") for one in shown if one.tag == "tag"]
        # A project's export has a folder for each subset.
        path = f"{subset}/{written}" if subset else written
        sheets.append(Sheet([path], name, split_in_words(subset or "") or split, frame, shapes, tags))
    return sheets


def _frames(tree: Tree, root: Element, name: str, split: str | None) -> list[Sheet]:
    """An export holds each track's interpolated shapes too, so no frame needs another."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError("it holds the tracks of several tasks; `CVAT for images 1.1` names their frames")
    frame = _frame(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    shapes = defaultdict[int, list[Drawn]](list)
    for track in root.findall("track"):
        for one in track:
            if one.get("outside") != "1" and (number := one.get("frame")):
                shapes[int(number)].append(_drawn(one, track, frame, f"frame {number}"))
    first, last = (int(root.findtext(f"meta//{key}") or 0) for key in ("start_frame", "stop_frame"))
    # Frames without tracks are background, but only those that were exported.
    numbers = (stem(image).removeprefix("frame_") for image in tree.images)
    there = {int(number) for number in numbers if number.isdecimal() and first <= int(number) <= last}
    there = {number for number in there if tree.images_with_stem(f"frame_{number:06}")}
    return [Sheet([f"frame_{number:06}"], name, split, frame, shapes[number]) for number in sorted({*shapes, *there})]


def _read_file(tree: Tree, name: str) -> list[Sheet]:
    content = read_bytes(tree.root / name)
    with reading_as("CVAT XML", tree.root / name):
        root = ElementTree.fromstring(content)
        subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
        split = tree.split_of(name) or split_in_words(stem(name)) or split_in_words(subset)
        sheets = _frames(tree, root, name, split) if root.find("track") is not None else _images(root, name, split)
    # CVAT lists every image, also of a subset that nobody has labelled.
    labelled = {sheet.split for sheet in sheets if sheet.shapes or sheet.tags}
    return [sheet for sheet in sheets if sheet.split in labelled or sheet.split is None]


def _sheets(tree: Tree) -> list[Sheet]:
    def read_all() -> list[Sheet]:
        names = tree.with_suffix(".xml")

        def is_ours(name: str) -> bool:
            return "<annotations" in read_start(tree.root / name)

        # Thousands of XML files are Pascal VOC's, unless the shallowest say otherwise.
        if not any(map(is_ours, sorted(names, key=lambda name: name.count("/"))[:_PROBES])):
            return []
        tree.claim(files := list(filter(is_ours, names)))
        return [sheet for name in files for sheet in _read_file(tree, name)]

    return tree.once("cvat", read_all)


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    return tasks_of(_sheets(tree), options)


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    return read_sheets(tree, _sheets(tree), task)
