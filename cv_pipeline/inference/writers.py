"""The files that `predict` writes, image by image."""

import csv
import json
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cv_pipeline.files import spreadsheet_text
from cv_pipeline.images import read_image
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.targets import Boxes, Target

_LEAST_PICTURE_SIDE = 320


class Result(NamedTuple):
    name: str
    """The image's path from the source."""
    stem: str
    """A name for files about the image that no other image has."""
    prediction: Target


Writer = Callable[[Result], object]
CocoIds = Callable[[str], tuple[int | str, Mapping[str, int | str]]]
"""From an image's name to its id, and the id of each class."""


def unique_stem(name: str, taken: set[str]) -> str:
    """`a.jpg` and `a.png` must not share a mask, nor may `A.jpg` on a disk that ignores case."""
    stem = base = posixpath.splitext(name)[0]
    copies = 1
    while stem.casefold() in taken:
        copies += 1
        stem = f"{base}~{copies}"
    taken.add(stem.casefold())
    return stem


@contextmanager
def lines_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    with (folder / "predictions.jsonl").open("w", encoding="utf-8", errors="backslashreplace", buffering=1) as file:

        def write(result: Result) -> None:
            record = {"image": result.name, **result.prediction.to_record(card.classes, folder, result.stem)}
            file.write(json.dumps(record, ensure_ascii=False) + "\n")

        yield write


@contextmanager
def csv_writer(folder: Path, card: ModelCard, columns: tuple[str, ...]) -> Iterator[Writer]:
    # The byte-order mark makes Excel read accents as UTF-8.
    with (folder / "predictions.csv").open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", *columns])

        def write(result: Result) -> None:
            for row in result.prediction.csv_rows(card.classes) or [("",) * len(columns)]:
                table.writerow(
                    [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in (result.name, *row)]
                )

        yield write


@contextmanager
def coco_writer(folder: Path, card: ModelCard, ids: CocoIds) -> Iterator[Writer]:
    with (folder / "coco_results.json").open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"

        def write(result: Result) -> None:
            nonlocal separator
            boxes = result.prediction
            assert isinstance(boxes, Boxes) and boxes.scores is not None
            image_id, category_ids = ids(result.name)
            for box, label, score in zip(
                boxes.xywh.round(2).tolist(), boxes.labels, boxes.scores.tolist(), strict=True
            ):
                entry = {
                    "image_id": image_id,
                    "category_id": category_ids[card.classes[label]],
                    "bbox": box,
                    "score": score,
                }
                file.write(separator + json.dumps(entry))
                separator = ",\n"

        try:
            yield write
        finally:
            file.write("\n]\n")


def picture_writer(folder: Path, card: ModelCard, source: Path) -> Writer:
    def write(result: Result) -> None:
        picture = read_image(source / result.name)
        # Small images are enlarged, or the captions would cover them.
        scale = -(-_LEAST_PICTURE_SIDE // max(picture.size))
        picture = picture.resize((picture.width * scale, picture.height * scale))
        result.prediction.draw(picture, card.classes, scale)
        path = folder / "pictures" / f"{result.stem}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)

    return write
