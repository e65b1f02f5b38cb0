"""`annotations.json`, as a COCO data set. A whole image's class is an annotation with no place, as Datumaro has it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cv_pipeline.files import json_list
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels.annotations import Annotations, Shape
from cv_pipeline.ops import run_lengths
from cv_pipeline.targets.keypoints import VISIBLE


def _place(shape: Shape, points: tuple[str, ...]) -> dict[str, Any]:
    x0, y0, x1, y1 = shape.box
    keys: dict[str, Any] = {"bbox": np.round([x0, y0, x1 - x0, y1 - y0], 2).tolist(), "iscrowd": 0}
    keys["area"] = run_lengths.area(shape.mask) if shape.mask else round((x1 - x0) * (y1 - y0), 2)
    keys["segmentation"] = shape.mask or ([] if shape.corners is None else [shape.corners.ravel().tolist()])
    if shape.points is not None:
        rows = ((*shape.points[name], VISIBLE) if name in shape.points else (0, 0, 0) for name in points)
        keys |= {"keypoints": [value for row in rows for value in row], "num_keypoints": len(shape.points)}
    return keys


@contextmanager
def writer(folder: Path, card: ModelCard) -> Iterator[Callable[[Annotations], None]]:
    ids, points = {name: number for number, name in enumerate(card.classes, 1)}, card.decoding.points
    skeleton = {"keypoints": points, "skeleton": []} if points else {}
    categories = [{"id": number, "name": name, "supercategory": "", **skeleton} for name, number in ids.items()]
    images: list[dict[str, Any]] = []
    numbers = count(1)

    def write(image: Annotations) -> None:
        images.append({"id": len(images) + 1, "file_name": image.name, "width": image.size[0], "height": image.size[1]})
        placed = [*((tag, {}) for tag in image.tags), *((one.label, _place(one, points)) for one in image.shapes)]
        for label, place in placed:
            add({"id": next(numbers), "image_id": len(images), "category_id": ids[label], **place})

    with (folder / "annotations.json").open("w", encoding="utf-8") as file:
        file.write(f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)},\n"annotations": ')
        try:
            with json_list(file) as add:
                yield write
        finally:
            file.write(f',\n"images": {json.dumps(images)}}}\n')
