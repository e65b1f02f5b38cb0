"""`predict`: run a model on an image, a folder or a glob."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from cv_pipeline.build.dataset import data_options, holding_cache
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.build.writers import WRITTEN, writing
from cv_pipeline.config.data_section import Data
from cv_pipeline.config.request import Request
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.cascade import Cascade
from cv_pipeline.inference.sources.files import find_images
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.targets import Instances, Label, Mask, Tags, Target, Values


def _with_class_edits(card: ModelCard, data: Data) -> tuple[ModelCard, Callable[[Target], Target]]:
    """The card with the classes that `data.rename` and `data.drop` leave, and the way to them for a prediction."""
    # Those that the model was trained with have been applied.
    rename = dict((data.rename or {}).items() - (card.data.get("rename") or {}).items())
    drop = set(data.drop or ()) - set(card.data.get("drop") or ())
    if not rename and not drop:
        return card, lambda prediction: prediction
    if unknown := sorted({*rename, *drop} - set(card.classes)):
        raise InputError(f"The model has no class {some(unknown)}. Its classes are {some(card.classes, 30)}.")
    names = [None if name in drop else rename.get(name, name).strip() for name in card.classes]
    classes = [name for name in dict.fromkeys(names) if name is not None]
    if "" in classes or not classes:
        raise InputError("data.rename and data.drop must leave some classes, each with a name.")
    if drop and card.kind in (Label, Mask):
        raise InputError("Each image or pixel needs a class, so none can be dropped. Merge it with data.rename.")
    if card.kind in (Tags, Values) and len(classes) < len(names) - len(drop):
        raise InputError(f"The outputs of a model for {card.task} cannot be merged. Give each a name of its own.")
    new_index = np.array([-1 if name is None else classes.index(name) for name in names])
    ids = {
        new: card.category_ids[old]
        for old, new in zip(card.classes, names, strict=True)
        if new and old in card.category_ids
    }
    return replace(card, classes=classes, category_ids=ids), lambda one: one.renumbered(new_index, len(classes))


def run(request: Request) -> Run:
    request = for_verb(request, "predict")
    config = request.config
    config.file("weights")
    if config.source is None:
        raise InputError("predict needs source=, which is an image, a folder or a glob.")
    files, count = find_images(config.source), 0

    with run_folder(config.run_dir, "predict") as folder, ExitStack() as stack:
        predictor, dataset = predictor_for(config, "weights").at_threshold(config.threshold), None
        if config.save.coco and config.data.root and predictor.card.kind is Instances:
            stack.enter_context(holding_cache(config))
            dataset = read_dataset(data_options(config, predictor.card.task, predictor.card.data), predictor.card.task)
        refuse_unused(request, dataset, predictor.card)
        model = Cascade(predictor, predictor_for(config, "classifier")) if config.classifier else predictor
        card, edited = _with_class_edits(model.card, config.data)
        write = stack.enter_context(writing(config, folder, card, files, dataset))
        bar = stack.enter_context(progress_bar("Predicting", len(files), unit=" images"))
        for (_, name), found in zip(files, model.stream(files, with_pictures=config.save.pictures), strict=True):
            if isinstance(found, UnreadableImage):
                say(f"Skipped {name}: {found.reason}")
            else:
                write(name, edited(found.prediction), found.picture)
                count += 1
            bar.update()
    if not count:
        raise InputError(f"No image at {config.source} could be read.")
    skipped = f"; skipped {len(files) - count:,} that could not be read" if count < len(files) else ""
    say(f"Predicted {counted(count, 'image')}{skipped}.")
    announce(folder, *WRITTEN)
    return Run(folder)
