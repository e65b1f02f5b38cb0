"""`predict`: run a model on an image, a folder or a glob."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from cv_pipeline.build.dataset import data_options
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.errors import InputError
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.cascade import Cascade
from cv_pipeline.inference.sources.files import find_images
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import NamedResult, Writer, coco, unique_stem
from cv_pipeline.inference.writers.lines import lines_writer
from cv_pipeline.inference.writers.pictures import picture_writer
from cv_pipeline.inference.writers.table import csv_writer
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.targets import Instances


def _coco_ids(config: Config, card: ModelCard, files: Sequence[ImageFile]) -> coco.CocoIds:
    if card.kind is not Instances:
        raise InputError(f"save.coco=true writes boxes, and this is a model for {card.task}. Use save.csv=true.")
    if config.data.root:
        return coco.ids_of_dataset(read_dataset(data_options(config, card.task, card.data), card.task), card, files)
    ids = coco.ids_of_model(card)
    say("In coco_results.json, image_id is each image's path. For a COCO data set's own ids, add data.root=DIR.")
    return ids


def _writers(
    config: Config, folder: Path, card: ModelCard, files: Sequence[ImageFile]
) -> Iterator[AbstractContextManager[Writer]]:
    if config.save.coco:
        yield coco.coco_writer(folder, card, _coco_ids(config, card, files))
    yield lines_writer(folder, card)
    if config.save.csv:
        yield csv_writer(folder, card)
    if config.save.pictures:
        yield picture_writer(folder, card)


def run(request: Request) -> Run:
    config = request.config
    config.file("weights")
    if config.source is None:
        raise InputError("predict needs source=, which is an image, a folder or a glob.")
    files, stems = find_images(config.source), set[str]()

    with run_folder(config.run_dir, "predict") as folder, ExitStack() as stack:
        predictor = predictor_for(config, "weights").at_threshold(config.threshold)
        model = Cascade(predictor, predictor_for(config, "classifier")) if config.classifier else predictor
        writers = list(map(stack.enter_context, _writers(config, folder, model.card, files)))
        bar = stack.enter_context(progress_bar("Predicting", len(files), unit=" images"))
        for (_, name), found in zip(files, model.stream(files, with_pictures=config.save.pictures), strict=True):
            if isinstance(found, UnreadableImage):
                say(f"Skipped {name}: {found.reason}")
            else:
                result = NamedResult(name, unique_stem(name, stems), found.prediction, found.picture)
                for write in writers:
                    write(result)
            bar.update()
    if not stems:
        raise InputError(f"No image at {config.source} could be read.")
    skipped = f"; skipped {len(files) - len(stems):,} that could not be read" if len(stems) < len(files) else ""
    say(f"Predicted {counted(len(stems), 'image')}{skipped}.")
    announce(folder, "predictions.jsonl", "predictions.csv", "coco_results.json", "masks", "pictures")
    return Run(folder)
