"""What the models that a command is given have seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from cv_pipeline.data.dataset.checks import read_headers
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.splits import make_splits
from cv_pipeline.data.formats.spreadsheets import read_table
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_text
from cv_pipeline.images import Header
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.records import SPLITS, Dataset, Sample
from cv_pipeline.targets import Label


def _from_run_folder(folder: Path, card: ModelCard, cache_dir: Path) -> History:
    """By the images themselves where they still are, and else by their names."""
    table = read_table(folder / "splits.csv") if (folder / "splits.csv").is_file() else None
    rows = [cells[:2] for _, cells in table.rows()] if table else []
    splits = {name.rpartition("#")[0] if card.data.get("crops") else name: split for name, split in rows}
    if not splits or not set(splits.values()) <= set(SPLITS):
        return History(is_complete=False)
    try:
        config = yaml.safe_load(read_text(folder / "config.yaml"))
        root, is_complete = config["data"]["root"], config["weights"] is None
    except (InputError, yaml.YAMLError, KeyError, TypeError):
        root, is_complete = None, True
    headers = read_headers([Path(root, name) for name in splits], card.rendering, cache_dir) if root else []
    samples = [
        Sample(name, header, Label(0), split, family=header.digest)
        for (name, split), header in zip(splits.items(), headers, strict=False)
        if isinstance(header, Header)
    ]
    gone = splits.keys() - {one.name for one in samples}
    return replace(History.of(samples), is_complete=is_complete, names={name: splits[name] for name in gone})


def history_of(path: Path, card: ModelCard, cache_dir: Path) -> History:
    """A model of release 0.1 carries none, but its run's folder may tell."""
    if card.history is None:
        return _from_run_folder(path.parent, card, cache_dir)
    try:
        return History.from_json(card.history)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The fingerprints inside {path} are damaged. Copy the file again from its run.") from None


def with_history(card: ModelCard, path: Path, cache_dir: Path, tuned_on: Sequence[Sample] = ()) -> ModelCard:
    """For a model that is written again, away from its run's folder and perhaps with new thresholds."""
    history = history_of(path, card, cache_dir)
    return replace(card, history=History.of(tuned_on).after(history).to_json())


def with_doubts(dataset: Dataset, histories: dict[Path, History]) -> Dataset:
    """Says which models' training images are not known."""
    doubts = [
        f"whether {'an ancestor of ' * history.is_known}{path} was trained on these images could not be checked"
        + ("" if history.is_known else ": it holds no fingerprints, and no training run's splits.csv is beside it")
        for path, history in histories.items()
        if not history.is_complete
    ]
    return replace(dataset, remarks=[*dataset.remarks, *doubts])


def with_validation(dataset: Dataset, options: DataOptions) -> Dataset:
    """For fine-tuning on nothing but a model's own training images. No test split is drawn from them."""
    if "val" in dataset.splits or not any(one.known_as for one in dataset.samples):
        return dataset
    forgotten = [one._replace(known_as=None, pinned=False) for one in dataset.samples]
    drawn = make_splits(forgotten, {"val": options.val_share}, options.split_seed)
    return replace(
        dataset,
        samples=[one._replace(split=new.split) for one, new in zip(dataset.samples, drawn, strict=True)],
        remarks=[*dataset.remarks, "the model was trained on the validation images, so their scores say little"],
    )
