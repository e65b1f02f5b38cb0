"""`evaluate`: score a model or a predictions file on a split, and perhaps compare it with another."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

from cv_pipeline.build.dataset import cache_dir_of, data_options, holding_cache, with_reading
from cv_pipeline.build.history import history_of, with_doubts, with_history
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.build.writers import WRITTEN, writing
from cv_pipeline.config.request import Request, save_config
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, say
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.leaks import leaks
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.dataset.summary import describe, summary_lines, write_description
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.data.loading.prepared import with_findings
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import MODEL_SUFFIXES, is_export
from cv_pipeline.inference.predictor import Predictor, Result
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.launch.run_folder import Run, announce, run_folder
from cv_pipeline.records import WHOLE, Dataset
from cv_pipeline.targets import Values

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation

Source = Predictor | Path
"""A model, or a file of predictions."""


def _sources(config: Config) -> dict[str, Source]:
    if (config.weights is None) == (config.predictions is None):
        raise InputError(
            "evaluate needs either weights=FILE or predictions=FILE. To compare two, give the second as against=FILE."
        )
    keys = [key for key in ("weights", "predictions", "against") if config.get(key)]
    files = {key: config.file(key) for key in keys}
    return {
        key: predictor_for(config, key) if key == "weights" or file.suffix.lower() in MODEL_SUFFIXES else file
        for key, file in files.items()
    }


def _read(config: Config, models: Mapping[Path, ModelCard], split: str) -> tuple[Dataset, DataOptions]:
    tasks = {card.task for card in models.values()} | ({config.task} - {None})
    if len(tasks) > 1:
        raise InputError(f"The models and task= must be for one task, not for {some(sorted(map(str, tasks)))}.")
    task = next(iter(tasks), None)
    if task is None:
        from cv_pipeline.scoring.prediction_files import task_of

        task = task_of(config.file("predictions"))
    options = data_options(config, task, next((card.data for card in models.values()), None))
    histories = {path: history_of(path, card, options.cache_dir) for path, card in models.items()}
    dataset = read_dataset(options, task, whole=split == WHOLE, histories=list(histories.values()))
    if split not in dataset.splits:
        unseen = " that the models were not trained or tuned on" * any(one.known_as for one in dataset.samples)
        raise InputError(
            f"{dataset.root} has no labelled {split} images{unseen}. "
            f"Use split={' or split='.join([*dataset.splits, 'all'])}."
        )
    for path, card in models.items():
        if card.data.get("had_splits_table") and split in dataset.made_splits and not histories[path].is_known:
            raise InputError(
                "The model was trained with data.splits, "
                f"so a newly drawn {split} split would hold its training images. Give the same data.splits=, "
                "or split=all."
            )
    return with_doubts(dataset, histories), options


def _refuse_other_classes(dataset: Dataset, cards: list[ModelCard], candidates: int) -> None:
    if dataset.kind is Values:
        # The mean error over other targets would be another quantity.
        scored = [set(dataset.classes).intersection(card.classes) for card in cards]
        scored += [set(dataset.classes)] * (candidates - len(cards))
        if scored[0] != scored[-1]:
            raise InputError(
                f"Only one of the two predicts {some(sorted(scored[0] ^ scored[-1]))}. "
                "Choose the targets to compare with data.columns.label=."
            )
    for card in cards:
        if not set(card.classes) & set(dataset.classes):
            raise InputError(
                f"The model's classes ({some(card.classes)}) and the data's ({some(dataset.classes)}) share no name."
            )


def _introduce(dataset: Dataset, split: str, cards: list[ModelCard]) -> None:
    say(summary_lines(dataset))
    if split in dataset.made_splits:
        say(
            f"The data set has no {split} split of its own, so one is drawn as in training. "
            "split=all scores every image."
        )
    if cards and (unknown := [name for name in dataset.classes if name not in cards[0].classes]):
        say(
            f"The model does not know {some(unknown)}, "
            f"which {'are not scored' if dataset.kind is Values else 'count as missed'}."
        )


def _compared(first: "Evaluation", second: "Evaluation") -> "Evaluation":
    """Of a whole data set, only the images that neither model has seen can tell the two apart."""
    from cv_pipeline.scoring.intervals import paired_differences

    seen = leaks(first.dataset, WHOLE)[0] if first.split == WHOLE else [False] * len(first.samples)
    clusters = [None if is_seen else cluster for cluster, is_seen in zip(first.clusters, seen, strict=True)]
    notes = [f"The comparison is on the {counted(seen.count(False), 'image')} that no model has seen."] * any(seen)
    differences = {} if all(seen) else paired_differences(first.scores, second.scores, clusters)
    return replace(first, differences=differences, notes=list(dict.fromkeys([*first.notes, *second.notes, *notes])))


def _save(config: Config, folder: Path, predictor: Predictor, evaluation: "Evaluation", pack: Pack) -> None:
    """The predictions, if they are asked for, and a model whose thresholds were chosen again."""
    dataset = evaluation.dataset
    if any(config.save.to_values().values()):
        files = [ImageFile(pack.root, one.name) for one in pack.samples]
        with writing(config, folder, predictor.card, files, dataset) as write:
            for file, sample, prediction in zip(files, pack.samples, predictor.on_pack(pack), strict=True):
                picture = sample.read(pack.root) if config.save.pictures else None
                write(Result(prediction.confident(predictor.thresholds), file, picture))
    if config.scoring.has_minimum and config.weights and not is_export(config.weights):
        from cv_pipeline.inference.model_file import read_weights, save_model

        card = with_history(predictor.card, config.weights, cache_dir_of(config), dataset.splits.get("val", ()))
        save_model(
            folder / "model.safetensors", replace(card, score=evaluation.for_card()), read_weights(config.weights)
        )


def run(request: Request) -> Run:
    request = for_verb(request, "evaluate")
    config, split = request.config, request.config.split
    with run_folder(config.run_dir, "evaluate") as folder, holding_cache(config):
        sources = _sources(config)
        models = {config.file(key): one.card for key, one in sources.items() if isinstance(one, Predictor)}
        cards = [one.card for one in sources.values() if isinstance(one, Predictor)]
        dataset, options = _read(config, models, split)
        refuse_unused(request, dataset, cards[0] if config.weights else None)
        _refuse_other_classes(dataset, cards, len(sources))
        checks.refuse_heavy_loss(dataset, options.max_lost_share)

        from cv_pipeline.build.candidates import ModelCandidate, candidate_for
        from cv_pipeline.build.next_step import after_evaluating
        from cv_pipeline.report.page import write_report
        from cv_pipeline.scoring.evaluation import show_scores, write_results

        candidates = [candidate_for(one, config, dataset, options.cache_dir) for one in sources.values()]
        packs = [one.pack(dataset, split) for one in candidates]
        dataset = with_findings(dataset, packs[:1])
        checks.refuse_heavy_loss(dataset, options.max_lost_share)
        _introduce(dataset, split, cards)
        classes = list(dict.fromkeys([*dataset.classes, *(name for card in cards for name in card.classes)]))
        evaluation = reduce(
            _compared,
            (
                one.evaluation(config, dataset, split, pack, classes)
                for one, pack in zip(candidates, packs, strict=True)
            ),
        )
        model = candidates[0].predictor if isinstance(candidates[0], ModelCandidate) else None
        if model:
            _save(config, folder, model, evaluation, packs[0])
        metrics = write_results({split: evaluation}, folder)
        write_description(dataset, folder)
        show_scores({split: evaluation})
        for name, difference in evaluation.differences.items():
            verdict = "beyond noise" if difference.beyond_noise else "within noise"
            say(
                f"  {name} minus the other's: {difference.value:+.3f} (95%: "
                f"{difference.low:+.3f} to {difference.high:+.3f}), {verdict}"
            )
        write_report(
            folder,
            {split: evaluation},
            config=save_config(with_reading(config, options), folder),
            card=model.card if model else None,
            next_step=after_evaluating(request, options, evaluation),
            network=getattr(model.backend, "network", None) if model and config.report.inside else None,
        )
    announce(folder, "metrics.json", "report.html", "model.safetensors", *WRITTEN)
    retuned = folder / "model.safetensors"
    return Run(folder, metrics, describe(dataset), retuned if retuned.exists() else None)
