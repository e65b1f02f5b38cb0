"""`predict`: run a model on an image, a folder or a glob."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cv_pipeline.commands.reading import chosen_threshold, data_options, predictor_for
from cv_pipeline.commands.request import Request, Run, announce, run_folder
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.prepare import read_dataset
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference import writers
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.cascade import Cascade, ClassifiedBoxes
from cv_pipeline.inference.sources import find_images
from cv_pipeline.targets import Boxes


def _coco_ids(settings: Settings, card: ModelCard, base: Path, names: list[str]) -> writers.CocoIds:
    if card.kind is not Boxes:
        raise InputError(f"save.coco=true writes boxes, and this is a model for {card.task}. Use save.csv=true.")
    if not settings.is_set("data.root"):
        if unnumbered := [name for name in card.classes if name not in card.category_ids]:
            raise InputError(
                f"The model has no category id for {some(unnumbered)}. Add data.root=DIR, or use save.csv=true."
            )
        say("In coco_results.json, image_id is each image's path. For a COCO data set's own ids, add data.root=DIR.")
        return lambda name: (name, card.category_ids)

    dataset = read_dataset(data_options(settings, card.task, card.data), card.task)
    ids = dataset.coco_ids()
    known = {(dataset.root / name).resolve(): listing for name, listing in ids.images.items()}
    if unknown := [name for name in names if (base / name).resolve() not in known]:
        raise InputError(
            f"{dataset.root} has no id for {some(unknown, 3)}. Predict only its own images with save.coco=true."
        )
    listings = {name: known[(base / name).resolve()] for name in names}
    if len({image_id for image_id, _ in listings.values()}) < len(listings):
        raise InputError(
            "These images' ids repeat from split to split. Predict one split at a time with save.coco=true."
        )
    for label_file in {label_file for _, label_file in listings.values()}:
        if lacking := [name for name in card.classes if name not in ids.classes.get(label_file, {})]:
            raise InputError(
                f"{dataset.root / label_file} has no category for the model's {some(lacking)}. "
                "Use save.csv=true instead."
            )
    return lambda name: (listings[name][0], ids.classes[listings[name][1]])


def run(request: Request) -> Run:
    settings = request.composer.before_task()
    settings.file("weights")
    source, threshold = settings.path("source"), chosen_threshold(settings)
    if source is None:
        raise InputError("predict needs source=, which is an image, a folder or a glob.")
    with_pictures, with_csv, with_coco = (settings.flag(f"save.{name}") for name in ("pictures", "csv", "coco"))
    base, names = find_images(source)

    with run_folder(settings, "predict") as folder, ExitStack() as stack:
        predictor = predictor_for(settings, "weights").at_threshold(threshold)
        card, cascade = predictor.card, None
        if settings.is_set("classifier"):
            cascade = Cascade(predictor, predictor_for(settings, "classifier"))
            card = replace(
                card, classes=cascade.classifier.card.classes, category_ids=cascade.classifier.card.category_ids
            )
        outputs = (
            [stack.enter_context(writers.coco_writer(folder, card, _coco_ids(settings, card, base, names)))]
            if with_coco
            else []
        )
        outputs += [stack.enter_context(writers.lines_writer(folder, card))]
        outputs += (
            [
                stack.enter_context(
                    writers.csv_writer(folder, card, (ClassifiedBoxes if cascade else card.kind).csv_columns)
                )
            ]
            if with_csv
            else []
        )
        outputs += [writers.picture_writer(folder, card, base)] if with_pictures else []
        bar = stack.enter_context(progress_bar("Predicting", len(names), unit=" images"))
        stems: set[str] = set()
        for name, prediction in zip(names, predictor.confident(base / name for name in names), strict=True):
            if isinstance(prediction, UnreadableImage):
                say(f"Skipped {name}: {prediction.reason}")
            else:
                found = cascade(base / name, prediction) if cascade else prediction
                result = writers.Result(name, writers.unique_stem(name, stems), found)
                for write in outputs:
                    write(result)
            bar.update()
    if not stems:
        raise InputError(f"No image at {source} could be read.")
    skipped = f"; skipped {len(names) - len(stems):,} that could not be read" if len(stems) < len(names) else ""
    say(f"Predicted {counted(len(stems), 'image')}{skipped}.")
    announce(folder, "predictions.jsonl", "predictions.csv", "coco_results.json", "masks", "pictures")
    return Run(folder)
