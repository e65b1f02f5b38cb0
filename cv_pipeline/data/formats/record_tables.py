"""Hugging Face's `metadata.jsonl` and Parquet files, as tables."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.data.formats.common import reading_as
from cv_pipeline.data.formats.names import suffix
from cv_pipeline.data.formats.spreadsheets import IMAGE_HEADERS, Table, plain
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import parse_json, read_start, read_text
from cv_pipeline.images import UnreadableImage, read_header

Record = dict[str, Any]

_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = ("category_name", "category", "categories", "label", "labels", "class", "classes", "category_id")
_PROBES = 50


def _class_names(feature: Any, key: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each `ClassLabel` among a data set's features, at any depth, by its key."""
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        yield key, feature["names"]
    elif isinstance(feature, dict | list):
        for inner, value in feature.items() if isinstance(feature, dict) else ((key, one) for one in feature):
            yield from _class_names(value, key if inner == "feature" else inner)


def _named(value: Any, names: Mapping[str, list[str]], key: str = "") -> Any:
    if isinstance(value, dict):
        return {inner: _named(one, names, inner) for inner, one in value.items()}
    if isinstance(value, list) and (key in names or any(isinstance(one, dict) for one in value[:1])):
        return [_named(one, names, key) for one in value]
    if key in names and type(value) is int:
        if value >= len(names[key]):
            raise ValueError(f"{key} is {value}, and there are only {len(names[key])} class names")
        # -1 is a label that is withheld.
        return names[key][value] if value >= 0 else None
    return value


def parquet_records(path: Path) -> Iterator[Record]:
    """A few rows at a time, since they may hold images. Class numbers come as their names."""
    from pyarrow import parquet

    with reading_as("Parquet", path), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = dict(_class_names(described.get("info", {}).get("features")))
        for batch in file.iter_batches(64, use_threads=False):
            for record in batch.to_pylist():
                record = _named(record, names)
                # Under this header, names such as `7` or `a, b` are never taken for amounts or for several labels.
                one = [key for key in ("label", "labels") if key in names and not isinstance(record.get(key, []), list)]
                yield {"class" if [key] == one else key: value for key, value in record.items()}


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    if suffix(path.name) == ".parquet":
        return enumerate(parquet_records(path), 1)
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((number, parse_json(line, f"{path}, line {number}")) for number, line in lines if line.strip())


def _cell(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return str(value["path"])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()


def _objects(record: Record) -> list[tuple[Any, Any]] | None:
    """Each object's class and box. They come as a list of objects, or as lists under one key or in the record."""
    objects = record.get("objects", record)
    if isinstance(objects, list) and all(isinstance(one, dict) for one in objects):
        return [pair for one in objects for pair in _objects({key: [value] for key, value in one.items()}) or ()]
    if not isinstance(objects, dict) or not (box_key := next(filter(objects.__contains__, _BOX_KEYS), None)):
        return None
    boxes, labels = objects[box_key] or [], next((objects[key] for key in _CLASS_KEYS if key in objects), None)
    if boxes and not isinstance(boxes[0], list):
        boxes, labels = [boxes], [labels]
    if boxes and (not isinstance(labels, list) or len(labels) != len(boxes) or any(len(box) != 4 for box in boxes)):
        raise ValueError("each `bbox` needs four numbers and a `category`")
    return list(zip(labels or (), boxes, strict=False))


def _box_headers(tree: Tree, name: str, rows: list[list[str]]) -> list[str]:
    """The Hub's convention is x, y, width, height. Some sets hold two corners, and then do not fit their images."""
    with reading_as("Hugging Face metadata", tree.root / name):
        boxes = np.array([row[2:6] for row in rows], np.float64).reshape(-1, 4)
    if len(boxes) and boxes.max() <= 1.01:
        raise InputError(
            f"The boxes in {tree.root / name} are fractions, which tools order in several ways. "
            "Add data.columns.box=[x,y,w,h], [x0,y0,x1,y1] or [cx,cy,w,h]."
        )
    if (boxes[:, 2:] >= boxes[:, :2]).all():
        ends, outside = boxes[:, :2] + boxes[:, 2:], []
        for row in np.argsort(-ends.sum(1))[:_PROBES]:
            with suppress(UnreadableImage):
                if image := tree.find_image(rows[row][0], name, None):
                    size = np.add(read_header(tree.root / image).size, 1)
                    outside.append((ends[row] > size).any() and (boxes[row, 2:] <= size).all())
        if 4 * sum(outside) > len(outside):
            return ["x0", "y0", "x1", "y1"]
    return ["x", "y", "w", "h"]


def _box_table(tree: Tree, name: str, records: Iterable[tuple[int, Record]], image: str, options: DataOptions) -> Table:
    rows = []
    for number, record in records:
        with reading_as("Hugging Face metadata", f"{tree.root / name}, line {number}"):
            objects = _objects(record)
        start, split = _cell(record.get(image)), _cell(record.get("split"))
        for label, box in objects or [(None, [None] * 4)] * (objects is not None):
            rows.append((number, [start, *map(_cell, (label, *box)), split]))
    box = options.columns.get("box") or _box_headers(tree, name, [cells for _, cells in rows if cells[2]])
    label = options.columns.get("label", ["class"])[0]
    return Table(tree.root / name, [image, label, *box, "split"], "", "", 0, rows)


def read_records(tree: Tree, name: str, options: DataOptions) -> Table | None:
    """None, unless its records name images."""
    if (
        suffix(name) == ".jsonl"
        and "metadata" not in name
        and not read_start(tree.root / name).lstrip().startswith("{")
    ):
        return None
    lazily = _records(tree.root / name)
    first: tuple[int, Any] = next(lazily, (0, None))
    keys = {plain(key): key for key in first[1]} if isinstance(first[1], dict) else {}
    wanted = map(plain, options.columns.get("image", IMAGE_HEADERS))
    if (image := next((keys[header] for header in wanted if header in keys), None)) is None:
        return None
    names, records = dict.fromkeys(_CLASS_KEYS, options.classes) if options.classes else {}, []
    for number, record in (first, *lazily):
        with reading_as("Hugging Face metadata", f"{tree.root / name}, line {number}"):
            records.append((number, _named(dict(record), names) if names else dict(record)))
    if any(key in record for _, record in records for key in ("objects", *_BOX_KEYS)) and options.task in (
        None,
        "detection",
    ):
        return _box_table(tree, name, records, image, options)
    header = [
        key for key in dict.fromkeys(key for _, one in records for key in one) if key not in ("objects", *_BOX_KEYS)
    ]
    rows = [(number, [_cell(record.get(key)) for key in header]) for number, record in records]
    return Table(tree.root / name, header, "", "", 0, rows)
