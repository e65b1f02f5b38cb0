"""The files of predictions that a config asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PIL import Image

from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import NamedResult, coco, unique_stem
from cv_pipeline.inference.writers.lines import lines_writer
from cv_pipeline.inference.writers.pictures import picture_writer
from cv_pipeline.inference.writers.table import csv_writer
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Instances, Target

WRITTEN = ("predictions.jsonl", "predictions.csv", "coco_results.json", "masks", "pictures")


def _coco_ids(card: ModelCard, files: Sequence[ImageFile], dataset: Dataset | None) -> coco.CocoIds:
    if card.kind is not Instances:
        raise InputError(f"save.coco=true writes boxes, and this is a model for {card.task}. Use save.csv=true.")
    if dataset:
        return coco.ids_of_dataset(dataset, card, files)
    ids = coco.ids_of_model(card)
    say("In coco_results.json, image_id is each image's path. For a COCO data set's own ids, add data.root=DIR.")
    return ids


@contextmanager
def writing(
    config: Config, folder: Path, card: ModelCard, files: Sequence[ImageFile], dataset: Dataset | None
) -> Iterator[Callable[[str, Target, Image.Image | None], None]]:
    """Gives a function to call with each image's name, prediction and picture. A `dataset` lends its COCO ids."""
    points = dataset.skeleton.names if dataset else ()
    wanted = [coco.coco_writer(folder, card, _coco_ids(card, files, dataset), points)] if config.save.coco else []
    wanted.append(lines_writer(folder, card))
    wanted += [csv_writer(folder, card)] if config.save.csv else []
    wanted += [picture_writer(folder, card)] if config.save.pictures else []
    with ExitStack() as stack:
        writers, stems = list(map(stack.enter_context, wanted)), set[str]()

        def write(name: str, prediction: Target, picture: Image.Image | None) -> None:
            result = NamedResult(name, unique_stem(name, stems), prediction, picture)
            for writer in writers:
                writer(result)

        yield write
