"""`evaluate`: score a model or a predictions file on a split, and perhaps compare it with another."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cv_pipeline.build.dataset import data_options, with_reading
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.config.request import Request, save_config
from cv_pipeline.config.sections import Config
from cv_pipeline.console import say
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.dataset.summary import describe, summary_lines, write_description
from cv_pipeline.data.loading.pack import Pack, open_pack
from cv_pipeline.data.loading.prepared import THUMBNAILS, any_training_pack, with_findings
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.records import WHOLE, Dataset, Sample
from cv_pipeline.rendering import Rendering
from cv_pipeline.targets import Mask, Target, Values

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation

_MODEL_SUFFIXES = (".safetensors", ".onnx")

Candidate = Predictor | Path
"""A model, or a file of predictions."""


def _candidates(config: Config) -> list[Candidate]:
    if (config.weights is None) == (config.predictions is None):
        raise InputError(
            "evaluate needs either weights=FILE or predictions=FILE. To compare two, give the second as against=FILE."
        )
    keys = [key for key in ("weights", "predictions", "against") if config.get(key)]
    files = {key: config.file(key) for key in keys}
    return [
        predictor_for(config, key) if key == "weights" or file.suffix.lower() in _MODEL_SUFFIXES else file
        for key, file in files.items()
    ]


def _read(config: Config, models: list[Predictor], split: str) -> tuple[Dataset, DataOptions]:
    tasks = {model.card.task for model in models} | ({config.task} - {None})
    if len(tasks) > 1:
        raise InputError(f"The models and task= must be for one task, not for {some(sorted(map(str, tasks)))}.")
    task = next(iter(tasks), None)
    if task is None:
        from cv_pipeline.scoring.prediction_files import task_of

        task = task_of(config.file("predictions"))
    options = data_options(config, task, models[0].card.data if models else None)
    dataset = read_dataset(options, task, whole=split == WHOLE)
    if split not in dataset.splits:
        raise InputError(
            f"{dataset.root} has no labelled {split} split. Use split={' or split='.join([*dataset.splits, 'all'])}."
        )
    if dataset.kind is Values:
        # The mean error over other targets would be another quantity.
        scored = [set(dataset.classes).intersection(model.card.classes) for model in models]
        scored += [set(dataset.classes)] * (config.against is not None and len(models) < 2)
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


def _as_seen_by(candidate: Candidate, samples: list[Sample], options: DataOptions) -> list[Sample]:
    """Each model sees the pixels that `predict` gives it, but for the options that the user sets."""
    if not isinstance(candidate, Predictor):
        return samples
    given = {name: value for name, value in vars(options).items() if value and name not in options.inherited}
    rendering = Rendering.of(candidate.card.data | given)
    return [sample._replace(rendering=rendering) for sample in samples]


def _score(
    candidate: Candidate, pack: Pack, dataset: Dataset, split: str, classes: list[str], config: Config
) -> "Evaluation":
    """`classes` are the data set's, followed by those that only a model has."""
    from cv_pipeline.build.scoring import scorer_maker, untuned_decoding
    from cv_pipeline.scoring.evaluation import Evaluation, gather, remembering
    from cv_pipeline.scoring.prediction_files import read_predictions

    threshold = config.threshold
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
                untuned_decoding(config, dataset).at_threshold(threshold).class_thresholds(len(new_index))
            )

    def predict(images: Iterable[int]) -> Iterator[Target]:
        found = candidate.on_pack(pack, images) if isinstance(candidate, Predictor) else from_file(images)
        same = len(new_index) == len(classes) and (new_index == np.arange(len(classes))).all()
        return found if same else (prediction.renumbered(new_index, len(classes)) for prediction in found)

    predictions = remembering(predict) if pack.resize.tiled else predict
    scorer = gather(scorer_maker(config, dataset, classes)(), pack.samples, predictions)
    return Evaluation(dataset, split, scorer.scores(thresholds), predictions, thresholds)


def run(request: Request) -> Run:
    config, split = request.config, request.config.split
    with run_folder(config.run_dir, "evaluate") as folder:
        candidates = _candidates(config)
        models = [one for one in candidates if isinstance(one, Predictor)]
        dataset, options = _read(config, models, split)
        checks.refuse_heavy_loss(dataset, options.max_lost_share)
        resizes = [one.card.resize if isinstance(one, Predictor) else THUMBNAILS for one in candidates]
        packs = [
            open_pack(dataset.root, _as_seen_by(one, dataset.splits[split], options), resize, options.cache_dir)
            for one, resize in zip(candidates, resizes, strict=True)
        ]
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
        from cv_pipeline.scoring.evaluation import show_scores, write_results
        from cv_pipeline.scoring.intervals import paired_differences

        evaluation, *others = (
            _score(one, pack, dataset, split, classes, config) for one, pack in zip(candidates, packs, strict=True)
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
        network = getattr(model.backend, "network", None) if model and config.report.inside else None
        searched: dict[str, Pack] = {"train": train_pack, split: packs[0]} if train_pack else {}
        write_report(
            folder,
            {split: evaluation},
            config=save_config(with_reading(config, options), folder),
            card=model.card if model else None,
            packs=searched,
            network=network,
        )
    announce(folder, "metrics.json", "report.html")
    return Run(folder, metrics, describe(dataset))
