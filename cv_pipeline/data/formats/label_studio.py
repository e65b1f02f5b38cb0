"""Label Studio's JSON and JSON-MIN: a list of tasks, with coordinates in per cent."""

from collections import defaultdict
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.data.formats.common import class_name, reading_as
from cv_pipeline.data.formats.drawn import Drawn
from cv_pipeline.data.formats.json_kinds import json_files
from cv_pipeline.data.formats.names import split_in_words, stem, suffix
from cv_pipeline.data.formats.shapes import ellipse, turned
from cv_pipeline.data.formats.sheets import Sheet, read_sheets, tasks_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.images import IMAGE_SUFFIXES
from cv_pipeline.ops import run_lengths
from cv_pipeline.rasters import refuse_oversized
from cv_pipeline.records import Reading
from cv_pipeline.targets.keypoints import VISIBLE
from cv_pipeline.targets.regions import Shape, box_outline

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels", "labels")
_CHOICE_KEYS = ("choice", "choices", "label", "labels", "class", "category")
_OF_RESULT = ("original_width", "original_height", "id", "parentID")
_PLACE_KEYS = {"x", "points", "rle"}

Region = dict[str, Any]
"""A result's `value`, with the result's own keys that matter."""


def _painted(code: list[int], width: int, height: int) -> NDArray[np.bool_]:
    """A brush's pixels. The code is a stream of bits that holds runs of RGBA values, of which alpha counts."""
    refuse_oversized(width, height)
    bits, at = (np.unpackbits(np.array(code, np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("a brush's rle ends too soon")
        return int(bits[at - count : at], 2)

    if (total := take(32)) != 4 * width * height:
        raise ValueError(f"a brush's rle is not of {width}×{height} pixels")
    word, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    pixels, done = np.zeros(width * height, bool), 0
    while done < total:
        is_run, length = take(1), take(widths[take(2)]) + 1
        for step in [length] if is_run else [1] * length:
            # Strokes have soft edges, and are painted at part opacity.
            pixels[done // 4 : (done + step) // 4] = take(word) > 0
            done += step
    return pixels.reshape(height, width)


def _shape(region: Region) -> tuple[str, Shape | None]:
    """In fractions. A shape turns about its (x, y), in the image's pixels and not in per cent."""
    degrees = float(region.get("rotation") or 0)
    size = (int(region["original_width"]), int(region["original_height"])) if degrees or "rle" in region else (1, 1)
    if "rle" in region:
        return "brush", run_lengths.encode(_painted(region["rle"], *size), 0, 0, size)
    if "points" in region:
        points = np.array(region["points"], np.float64).reshape(-1, 2) / 100
        return "polygon", [points] if len(points) >= 3 else None
    x, y, scale = float(region["x"]), float(region["y"]), np.divide(size, 100)
    if "radiusX" in region:
        kind, outline = "ellipse", ellipse((x, y), (float(region["radiusX"]), float(region["radiusY"])))
    elif "height" in region:
        kind, outline = "rectangle", box_outline((x, y, x + float(region["width"]), y + float(region["height"])))
    else:
        return "keypoint", None
    return kind, [turned(outline * scale, degrees, scale * (x, y)) / size]


def _contents(regions: list[Region]) -> tuple[list[Drawn], list[str]]:
    shapes, tags = [], []
    for region in regions:
        if not _PLACE_KEYS & region.keys():
            # A path in a taxonomy is named by its leaf.
            chosen = [*region.get("choices", ()), *(path[-1] for path in region.get("taxonomy", ()))]
            tags += [class_name(name, "a choice") for name in chosen]
            continue
        kind, shape = _shape(region)
        given = [f"{key} {region[key]}" for key in ("x", "y", "width", "height") if key in region]
        numbers = f"[{', '.join(given)}]" if given else f"round its {kind}"
        for name in next(filter(None, map(region.get, (*_LABEL_KEYS, "choices"))), [None]):
            label, group = class_name(name, f"a {kind}"), region.get("parentID" if kind == "keypoint" else "id") or None
            points = (
                {label: (float(region["x"]) / 100, float(region["y"]) / 100, VISIBLE)} if kind == "keypoint" else {}
            )
            shapes.append(Drawn(label, kind, shape, kind == "rectangle", group=group, numbers=numbers, points=points))
    return shapes, tags


def _regions(task: dict[str, Any]) -> list[Region] | None:
    """None for a task that nobody has finished. Of several annotations, the ground truth counts, or else the latest."""
    # An export lists each task's annotations, also none. A file that is to be imported has only predictions.
    is_export = not task.keys().isdisjoint(("id", "annotations", "completions"))
    done = (task.get("annotations") or task.get("completions") if is_export else task.get("predictions")) or []
    if not (done := [one for one in done if not (one.get("was_cancelled") or one.get("skipped"))]):
        return None
    chosen = max(done[::-1], key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
    # A shape and its label may be two results with one id.
    regions = defaultdict[object, Region](dict)
    for number, result in enumerate(chosen["result"]):
        value = result.get("value") or {}
        key = result.get("id") or number
        if _PLACE_KEYS & value.keys() and any(regions[key].get(name, value[name]) != value[name] for name in value):
            key = number
        regions[key] |= value | {name: result[name] for name in _OF_RESULT if name in result}
    return list(regions.values())


def _flat_regions(task: dict[str, Any]) -> list[Region] | None:
    """JSON-MIN has each control's results under the control's name."""
    if task.get("annotation_id") in (None, ""):
        return None
    regions = []
    for key, value in task.items():
        if isinstance(value, str) and key.lower() in _CHOICE_KEYS:
            regions.append({"choices": [value]})
        regions += [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]
    return regions


def _image_path(data: dict[str, Any]) -> str:
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            # Local storage gives /data/local-files/?d=PATH.
            url = urlsplit(value.replace("#", "%23"))
            path = parse_qs(url.query.replace("+", "%2B")).get("d", [unquote(url.path)])[0]
            if suffix(path) in IMAGE_SUFFIXES:
                return path
    raise ValueError("a task names no image file")


def _read_file(tree: Tree, name: str) -> list[Sheet]:
    document = parse_json(read_text(tree.root / name), tree.root / name)
    split, sheets = tree.split_of(name) or split_in_words(stem(name)), {}
    with reading_as("Label Studio JSON", tree.root / name):
        for task in document if isinstance(document, list) else [document]:
            if (regions := _regions(task) if "data" in task else _flat_regions(task)) is not None:
                path = _image_path(task.get("data", task))
                # JSON-MIN repeats a task for each of its annotations.
                with reading_as("Label Studio JSON", f"{tree.root / name}, the task for {path},"):
                    sheets[path] = Sheet([path], name, split, (1, 1), *_contents(regions))
    return list(sheets.values())


def _sheets(tree: Tree) -> list[Sheet]:
    files = json_files(tree, "label studio")
    return tree.once("label studio", lambda: [sheet for name in files for sheet in _read_file(tree, name)])


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    if found := tasks_of(_sheets(tree), options):
        tree.claim(json_files(tree, "label studio"))
    return found


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    return read_sheets(tree, _sheets(tree), task)
