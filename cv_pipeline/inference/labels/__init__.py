"""Predictions as the files that labelling tools import. One module a format; `data/formats` reads each back."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from posixpath import splitext

from cv_pipeline.data.formats.layout import TASK_FILE
from cv_pipeline.errors import InputError, some
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels import coco, cvat, label_studio, labelme, yolo
from cv_pipeline.inference.labels.annotations import Annotations, annotations_of
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import Writer
from cv_pipeline.targets import Instances, Values

Format = Callable[[Path, ModelCard], AbstractContextManager[Callable[[Annotations], object]]]

FORMATS: dict[str, Format] = {
    "coco": coco.writer,
    "yolo": yolo.writer,
    "labelme": labelme.writer,
    "cvat": cvat.writer,
    "label_studio": label_studio.writer,
}
_ONE_FILE_AN_IMAGE = ("yolo", "labelme")


def refuse_unsuited(name: str, card: ModelCard, files: Sequence[ImageFile]) -> None:
    if card.kind is Values:
        raise InputError("save.labels has no format for regression. save.csv=true writes the numbers as a table.")
    if name == "yolo" and card.kind is not Instances:
        raise InputError(
            f"YOLO's labels are for objects, not {card.task}. Choose {', '.join(sorted(FORMATS.keys() - {name}))}."
        )
    stems = Counter(splitext(file.name)[0].casefold() for file in files if name in _ONE_FILE_AN_IMAGE)
    if shared := [file.name for file in files if stems[splitext(file.name)[0].casefold()] > 1]:
        raise InputError(f"{some(shared, 4)} would share a label file. Rename one, or choose another format.")


@contextmanager
def labels_writer(name: str, folder: Path, card: ModelCard, images: Path) -> Iterator[Writer]:
    """`images` is the folder that the results' names start from."""
    (folder := folder / "labels").mkdir()
    (folder / TASK_FILE).write_text(card.task)
    with FORMATS[name](folder, card) as write:
        yield lambda result: write(annotations_of(result, card, images))
