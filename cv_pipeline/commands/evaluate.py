"""`evaluate`: score a model or a predictions file on a split, and perhaps compare it with another."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cv_pipeline.commands.reading import chosen_task, chosen_threshold, data_options, predictor_for
from cv_pipeline.commands.request import Request, Run, announce, run_folder
from cv_pipeline.commands.results import save_config, show_scores
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.data import checks
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.pack import Pack, open_pack
from cv_pipeline.data.prepare import THUMBNAILS, any_training_pack, read_dataset, with_findings
from cv_pipeline.data.summary import describe, summary_lines, write_description
from cv_pipeline.errors import InputError, some
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.records import SPLITS, WHOLE, Dataset
from cv_pipeline.targets import Mask, Target, Values

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation

_MODEL_SUFFIXES = (".safetensors", ".onnx")

Candidate = Predictor | Path
"""A model, or a file of predictions."""


def _candidates(settings: Settings) -> list[Candidate]:
    if settings.is_set("weights") == settings.is_set("predictions"):
        raise InputError(
            "evaluate needs either weights=FILE or predictions=FILE. To compare two, give the second as against=FILE."
        )
    keys = [key for key in ("weights", "predictions", "against") if settings.is_set(key)]
    files = {key: settings.file(key) for key in keys}
    return [
        predictor_for(settings, key) if key == "weights" or file.suffix.lower() in _MODEL_SUFFIXES else file
        for key, file in files.items()
    ]


def _read(settings: Settings, models: list[Predictor], split: str) -> tuple[Dataset, DataOptions]:
    tasks = {model.card.task for model in models} | ({chosen_task(settings)} - {None})
    if len(tasks) > 1:
        raise InputError(f"The models and task= must be for one task, not for {some(sorted(map(str, tasks)))}.")
    task = next(iter(tasks), None)
    options = data_options(settings, task, models[0].card.data if models else None)
    dataset = read_dataset(options, task, whole=split == WHOLE)
    if split not in dataset.splits:
        raise InputError(
            f"{dataset.root} has no labelled {split} split. Use split={' or split='.join([*dataset.splits, 'all'])}."
        )
    if dataset.kind is Values:
        # The mean error over other targets would be another quantity.
        scored = [set(dataset.classes).intersection(model.card.classes) for model in models]
        scored += [set(dataset.classes)] * (settings.is_set("against") and len(models) < 2)
        if scored and scored[0] != scored[-1]:
            raise InputError(
                f"Only one of the two predicts {some(sorted(scored[0] ^ scored[-1]))}. "
                "Choose the targets to compare with data.columns.label=."
            )
    for model in models:
        if model.card.data["had_splits_table"] and split in dataset.made_splits:
            raise InputError(
                "The model was trained with data.splits, "
                f"so a newly drawn {split} split would hold its training images. Give the same data.splits=, "
                "or split=all."
            )
        if not set(model.card.classes) & set(dataset.classes):
            raise InputError(
                f"The model's classes ({some(model.card.classes)}) and the data's ({some(dataset.classes)}) share no "
                "name."
            )
    return dataset, options


def _score(
    candidate: Candidate, pack: Pack, dataset: Dataset, split: str, classes: list[str], settings: Settings
) -> "Evaluation":
    """`classes` are the data set's, followed by those that only a model has."""
    from cv_pipeline.commands.scoring import scorer_maker, untuned_decoding
    from cv_pipeline.scoring.evaluation import Evaluation, gather, remembering
    from cv_pipeline.scoring.prediction_files import read_predictions

    threshold = chosen_threshold(settings)
    thresholds = np.full(len(classes), -np.inf)
    if isinstance(candidate, Predictor):
        candidate = candidate.at_threshold(threshold)
        new_index = np.array([classes.index(name) for name in candidate.card.classes])
        thresholds[new_index] = candidate.thresholds
    else:
        new_index, from_file = np.arange(len(dataset.classes)), read_predictions(candidate, dataset, split)
        # A mask in a file has no scores to set a threshold on.
        if threshold != "auto" and dataset.kind is not Mask:
            thresholds[new_index] = (
                untuned_decoding(settings, dataset).at_threshold(threshold).class_thresholds(len(new_index))
            )

    def predict(images: Iterable[int]) -> Iterator[Target]:
        found = candidate.on_pack(pack, images) if isinstance(candidate, Predictor) else from_file(images)
        same = len(new_index) == len(classes) and (new_index == np.arange(len(classes))).all()
        return found if same else (prediction.renumbered(new_index, len(classes)) for prediction in found)

    predictions = remembering(predict) if pack.resize.tiled else predict
    scorer = gather(scorer_maker(settings, dataset, classes)(), pack.samples, predictions)
    return Evaluation(dataset, split, scorer.scores(thresholds), predictions, thresholds)


def run(request: Request) -> Run:
    settings = request.composer.before_task()
    split = settings.choice("split", (*SPLITS, WHOLE))
    chosen_threshold(settings)
    with run_folder(settings, "evaluate") as folder:
        candidates = _candidates(settings)
        models = [one for one in candidates if isinstance(one, Predictor)]
        dataset, options = _read(settings, models, split)
        checks.refuse_heavy_loss(dataset, options.max_lost_share)
        resizes = [one.card.resize if isinstance(one, Predictor) else THUMBNAILS for one in candidates]
        packs = [open_pack(dataset.root, dataset.splits[split], resize, options.cache_dir) for resize in resizes]
        train_pack = any_training_pack(dataset, options, resizes[0]) if split != "train" else None
        dataset = with_findings(dataset, packs[:1])
        checks.refuse_heavy_loss(dataset, options.max_lost_share)
        say(summary_lines(dataset))
        if split in dataset.made_splits:
            say(
                f"The data set has no {split} split of its own, so one is drawn as in training. "
                "split=all scores every image."
            )
        classes = list(dict.fromkeys([*dataset.classes, *(name for model in models for name in model.card.classes)]))
        if models and (unknown := [name for name in dataset.classes if name not in models[0].card.classes]):
            say(
                f"The model does not know {some(unknown)}, "
                f"which {'are not scored' if dataset.kind is Values else 'count as missed'}."
            )

        from cv_pipeline.report.page import write_report
        from cv_pipeline.scoring.evaluation import write_results
        from cv_pipeline.scoring.intervals import paired_differences

        evaluation, *others = (
            _score(one, pack, dataset, split, classes, settings) for one, pack in zip(candidates, packs, strict=True)
        )
        for other in others:
            evaluation = replace(evaluation, differences=paired_differences(evaluation.scores, other.scores))
        metrics = write_results({split: evaluation}, folder)
        write_description(dataset, folder)
        show_scores({split: evaluation})
        for name, difference in evaluation.differences.items():
            verdict = "beyond noise" if difference.beyond_noise else "within noise"
            say(
                f"  {name} minus the other's: {difference.value:+.3f} (95%: "
                f"{difference.low:+.3f} to {difference.high:+.3f}), {verdict}"
            )
        model = candidates[0] if isinstance(candidates[0], Predictor) else None
        network = getattr(model.backend, "network", None) if model and settings.flag("report.inside") else None
        searched = {"train": train_pack, split: packs[0]} if train_pack else {}
        write_report(
            folder,
            {split: evaluation},
            config=save_config(settings, folder),
            card=model.card if model else None,
            packs=searched,
            network=network,
        )
    announce(folder, "metrics.json", "report.html")
    return Run(folder, metrics, describe(dataset))
