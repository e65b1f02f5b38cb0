"""`annotations.xml`, as `CVAT for images 1.1`. Each keypoint is a point with its own label, grouped with its box."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from cv_pipeline.console import printable
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels.annotations import Annotations, Shape
from cv_pipeline.ops import run_lengths


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    """XML cannot hold control characters."""
    texts = {
        key: f"{value:.2f}" if isinstance(value, float) else printable(str(value)) for key, value in attributes.items()
    }
    return SubElement(parent, tag, texts)


def _add_shape(image: Element, shape: Shape, number: int) -> None:
    common = {"source": "auto", "occluded": 0, "z_order": 0} | ({} if shape.points is None else {"group_id": number})
    if shape.mask:
        patch, left, top = run_lengths.decode(shape.mask)
        runs = ", ".join(map(str, run_lengths.along_rows(patch)))
        _add(
            image,
            "mask",
            label=shape.label,
            rle=runs,
            left=left,
            top=top,
            width=patch.shape[1],
            height=len(patch),
            **common,
        )
        return
    box, turn = shape.box, {}
    if shape.corners is not None:
        (*sides, degrees), centre = shape.turned, shape.corners.mean(0)
        box, turn = [*centre - np.divide(sides, 2), *centre + np.divide(sides, 2)], {"rotation": degrees}
    _add(image, "box", label=shape.label, **dict(zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)), **turn, **common)
    for name, (x, y) in (shape.points or {}).items():
        _add(image, "points", label=name, points=f"{x:.2f},{y:.2f}", **common)


@contextmanager
def writer(folder: Path, card: ModelCard) -> Iterator[Callable[[Annotations], None]]:
    meta, numbers = Element("meta"), count()
    labels = SubElement(task := SubElement(meta, "task"), "labels")
    SubElement(task, "mode").text = "annotation"
    for name in dict.fromkeys([*card.classes, *card.decoding.points]):
        SubElement(label := SubElement(labels, "label"), "name").text = printable(name)
        SubElement(label, "attributes")

    def write(image: Annotations) -> None:
        element = _add(
            Element("annotations"),
            "image",
            id=next(numbers),
            name=image.name,
            width=image.size[0],
            height=image.size[1],
        )
        for tag in image.tags:
            _add(element, "tag", label=tag, source="auto")
        for number, shape in enumerate(image.shapes, 1):
            _add_shape(element, shape, number)
        file.write(tostring(element, "unicode") + "\n")

    with (folder / "annotations.xml").open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
        file.write(tostring(meta, "unicode") + "\n")
        try:
            yield write
        finally:
            file.write("</annotations>\n")
