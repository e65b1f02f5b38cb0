"""Reading a data set to score models on, with what they have seen kept out of its held-out splits."""

from collections.abc import Mapping
from pathlib import Path

from cv_pipeline.build.dataset import data_options
from cv_pipeline.build.history import history_of, with_doubts
from cv_pipeline.config.sections import Config
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.records import WHOLE, Dataset
from cv_pipeline.targets import Values


def read_for_models(config: Config, models: Mapping[Path, ModelCard], split: str) -> tuple[Dataset, DataOptions]:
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


def refuse_other_classes(dataset: Dataset, cards: list[ModelCard], candidates: int) -> None:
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
