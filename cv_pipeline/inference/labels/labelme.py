"""A JSON file for each image, which names the image by its path from there."""

import base64
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels.annotations import Annotations, Shape
from cv_pipeline.ops import run_lengths


def _shapes(shape: Shape, number: int) -> Iterator[dict[str, Any]]:
    common: dict[str, Any] = {"label": shape.label, "group_id": None if shape.points is None else number, "flags": {}}
    if shape.mask:
        patch, left, top = run_lengths.decode(shape.mask)
        Image.fromarray(patch.view(np.uint8)).save(png := io.BytesIO(), "PNG")
        # Its second corner is the last pixel.
        corners = [[left, top], [left + patch.shape[1] - 1, top + len(patch) - 1]]
        yield common | {"shape_type": "mask", "points": corners, "mask": base64.b64encode(png.getbuffer()).decode()}
    elif shape.corners is not None:
        yield common | {"shape_type": "polygon", "points": shape.corners.tolist()}
    else:
        yield common | {"shape_type": "rectangle", "points": [shape.box[:2], shape.box[2:]]}
    for name, point in (shape.points or {}).items():
        yield common | {"label": name, "shape_type": "point", "points": [point]}


@contextmanager
def writer(folder: Path, card: ModelCard) -> Iterator[Callable[[Annotations], None]]:
    def write(image: Annotations) -> None:
        path = image.own_file(folder, ".json")
        document = {
            "version": "5.5.0",
            "flags": {} if card.kind.spatial else {name: name in image.tags for name in card.classes},
            "shapes": [one for number, shape in enumerate(image.shapes, 1) for one in _shapes(shape, number)],
            "imagePath": Path(os.path.relpath(image.folder.resolve() / image.name, path.parent.resolve())).as_posix(),
            "imageData": None,
            "imageWidth": image.size[0],
            "imageHeight": image.size[1],
        }
        path.write_text(json.dumps(document))

    yield write
