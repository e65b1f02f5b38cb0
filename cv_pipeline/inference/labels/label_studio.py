"""`tasks.json`, with each image's results as a prediction, and `config.xml`, the labelling interface that suits it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from cv_pipeline.console import printable
from cv_pipeline.files import json_list
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels.annotations import Annotations, Shape
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets import Mask

_LONGEST_RUN = 2**16


def _brush(code: run_lengths.Code) -> list[int]:
    """Bits: the count of RGBA values, their width, four widths for a run's length, and then each run with its value."""
    (patch, left, top), whole = run_lengths.decode(code), np.zeros(code["size"], bool)
    whole[top : top + len(patch), left : left + patch.shape[1]] = patch
    bits = [f"{4 * whole.size:032b}{8 - 1:05b}", *(f"{width - 1:04b}" for width in (3, 4, 8, 16))]
    for number, pixels in enumerate(run_lengths.along_rows(whole)):
        lengths = (min(left, _LONGEST_RUN) for left in range(4 * pixels, 0, -_LONGEST_RUN))
        bits += (f"111{length - 1:016b}{255 * (number % 2):08b}" for length in lengths)
    return list(np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")).tolist())


def _results(shape: Shape, size: tuple[int, int], key: str) -> Iterator[dict[str, Any]]:
    def per_cent(values: Any, *names: str) -> dict[str, float]:
        return dict(zip(names, (100 * np.divide(values, size)).round(5).tolist(), strict=True))

    def result(kind: str, control: str, label: str, value: dict[str, Any]) -> dict[str, Any]:
        picture = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
        return {"type": kind, "from_name": control, "to_name": "image", **picture, "value": value | {kind: [label]}}

    if shape.mask:
        yield result("brushlabels", "label", shape.label, {"format": "rle", "rle": _brush(shape.mask)}) | {"id": key}
        return
    x0, y0, x1, y1 = shape.box
    start, (width, height, degrees) = [x0, y0], (x1 - x0, y1 - y0, 0.0)
    if shape.corners is not None:
        # It turns about its first corner.
        start, (width, height, degrees) = shape.corners[0].tolist(), shape.turned
    place = per_cent(start, "x", "y") | per_cent((width, height), "width", "height") | {"rotation": round(degrees, 3)}
    yield result("rectanglelabels", "label", shape.label, place) | {"id": key}
    for number, (name, point) in enumerate((shape.points or {}).items()):
        dot = result("keypointlabels", "point", name, per_cent(point, "x", "y") | {"width": 0.5})
        yield dot | {"id": f"{key}p{number}", "parentID": key}


def _interface(card: ModelCard) -> str:
    SubElement(view := Element("View"), "Image", name="image", value="$image", zoom="true")
    has_masks = issubclass(card.kind, Mask) or "mask" in card.decoding.fields.values()
    tag = "BrushLabels" if has_masks else "RectangleLabels" if card.kind.spatial else "Choices"
    several = {"choice": "multiple"} if card.task == "multilabel" else {}
    for control, kind, names in (("label", tag, card.classes), ("point", "KeyPointLabels", card.decoding.points)):
        if names:
            parent = SubElement(view, kind, several, name=control, toName="image")
            for name in names:
                SubElement(parent, "Choice" if kind == "Choices" else "Label", value=printable(name))
    indent(view)
    return tostring(view, "unicode") + "\n"


@contextmanager
def writer(folder: Path, card: ModelCard) -> Iterator[Callable[[Annotations], None]]:
    (folder / "config.xml").write_text(_interface(card), "utf-8")

    def write(image: Annotations) -> None:
        results = [
            one for number, shape in enumerate(image.shapes) for one in _results(shape, image.size, f"o{number}")
        ]
        if image.tags:
            results.append(
                {"type": "choices", "from_name": "label", "to_name": "image", "value": {"choices": image.tags}}
            )
        # Its local storage must be a folder below the root that the path starts from.
        path = quote(f"{image.folder.name}/{image.name}", errors="surrogateescape")
        prediction = {"model_version": "cv-pipeline", "result": results}
        add({"data": {"image": f"/data/local-files/?d={path}"}, "predictions": [prediction]})

    with (folder / "tasks.json").open("w", encoding="utf-8") as file, json_list(file) as add:
        yield write
