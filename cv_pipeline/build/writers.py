"""The files of predictions that a config asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.labels import labels_writer, refuse_unsuited
from cv_pipeline.inference.predictor import Result
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import NamedResult, coco, unique_stem
from cv_pipeline.inference.writers.lines import lines_writer
from cv_pipeline.inference.writers.pictures import picture_writer
from cv_pipeline.inference.writers.table import csv_writer
from cv_pipeline.inference.writers.tracks import tracks_writer
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Instances

WRITTEN = (
    "predictions.jsonl",
    "predictions.csv",
    "coco_results.json",
    "tracks.csv",
    "track_counts.csv",
    "masks",
    "heat_maps",
    "pictures",
    "labels",
)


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
) -> Iterator[Callable[[Result], None]]:
    """Gives a function to call with each result, which has a file. A `dataset` lends its COCO ids."""
    points = dataset.skeleton.names if dataset else ()
    wanted = [coco.coco_writer(folder, card, _coco_ids(card, files, dataset), points)] if config.save.coco else []
    if name := config.save.labels:
        refuse_unsuited(name, card, files)
        wanted.append(labels_writer(name, folder, card, files[0].folder))
    wanted.append(lines_writer(folder, card))
    wanted += [csv_writer(folder, card)] if config.save.csv else []
    wanted += [picture_writer(folder, card)] if config.save.pictures else []
    wanted += [tracks_writer(folder, card)] if config.track else []
    with ExitStack() as stack:
        writers, stems = list(map(stack.enter_context, wanted)), set[str]()

        @lru_cache(maxsize=1)
        def stem_of(file: ImageFile) -> str:
            """A video's frames share one. A stream's name is a URL, and no path."""
            return unique_stem(file.name if files else "live", stems)

        def write(found: Result) -> None:
            assert found.file is not None
            result = NamedResult(found.file.name, stem_of(found.file), found.prediction, *found[2:])
            for writer in writers:
                writer(result)

        yield write
