"""`evaluate`: score a model or a predictions file on a split, and perhaps compare it with another."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

from cv_pipeline.build.dataset import cache_dir_of, holding_cache, with_reading
from cv_pipeline.build.held_out import read_for_models, refuse_other_classes
from cv_pipeline.build.history import with_history
from cv_pipeline.build.predictor import predictor_for
from cv_pipeline.build.usage import for_verb, refuse_unused
from cv_pipeline.build.writers import WRITTEN, writing
from cv_pipeline.config.request import Request, save_config
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, say
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.leaks import leaks
from cv_pipeline.data.dataset.summary import describe, summary_lines, write_description
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.data.loading.prepared import with_findings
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
    seen = leaks(first.dataset, WHOLE)[0] if first.split == WHOLE else [False] * len(first.samples)
    clusters = [None if is_seen else cluster for cluster, is_seen in zip(first.clusters, seen, strict=True)]
    notes = [f"The comparison is on the {counted(seen.count(False), 'image')} that no model has seen."] * any(seen)
    differences = {} if all(seen) else first.minus(second, clusters)
    return replace(first, differences=differences, notes=list(dict.fromkeys([*first.notes, *second.notes, *notes])))


def _save(config: Config, folder: Path, predictor: Predictor, evaluation: "Evaluation", pack: Pack) -> None:
    """The predictions, if they are asked for, and a model whose thresholds were chosen again."""
    dataset = evaluation.dataset
    if any(config.save.to_values().values()):
        files = [ImageFile(pack.root, one.name) for one in pack.samples]
        with writing(config, folder, predictor.card, files, dataset) as write:
            for file, sample, prediction in zip(files, pack.samples, predictor.on_pack(pack), strict=True):
                picture = sample.read(pack.root) if config.save.pictures else None
                write(predictor.finished(Result(prediction, file, picture, None, sample.header.size)))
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
        dataset, options = read_for_models(config, models, split)
        refuse_unused(request, dataset, cards[0] if config.weights else None)
        refuse_other_classes(dataset, cards, len(sources))
        checks.refuse_heavy_loss(dataset, options.max_lost_share)

        from cv_pipeline.build.candidates import ModelCandidate, candidate_for
        from cv_pipeline.build.next_step import after_evaluating
        from cv_pipeline.report.page import write_report
        from cv_pipeline.scoring.results import show_scores, write_results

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
    announce(folder, "metrics.json", "verdicts.csv", "suspects.csv", "report.html", "model.safetensors", *WRITTEN)
    retuned = folder / "model.safetensors"
    return Run(folder, metrics, describe(dataset), retuned if retuned.exists() else None)
