"""From a folder to checked, split and packed data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cv_pipeline.data import checks
from cv_pipeline.data.formats import FORMATS, recognise
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.pack import Pack, open_pack
from cv_pipeline.data.sizing import InputSize, choose_size
from cv_pipeline.data.split import make_splits
from cv_pipeline.data.tree import Tree
from cv_pipeline.records import Dataset


@dataclass(frozen=True)
class PreparedData:
    dataset: Dataset
    size: InputSize
    packs: dict[str, Pack]


def read_dataset(options: DataOptions, task: str | None = None, *, whole: bool = False) -> Dataset:
    """Read, check and split a folder. `whole` makes no splits, and calls every image "test"."""
    tree = Tree(options.root)
    task, format_name = recognise(tree, task, options.format)
    reading = FORMATS[format_name].read(tree, task, options)
    samples, problems = checks.check(reading, options)
    given = {sample.split for sample in samples} | (reading.unlabelled_splits - {"val"})
    shares = {"val": options.val_share, "test": options.test_share}
    if whole:
        samples = [sample._replace(split="test") for sample in samples]
    else:
        samples = make_splits(samples, {split: share for split, share in shares.items() if split not in given}, options.split_seed)
    return Dataset(options.root, task, format_name, reading.classes, samples, problems, reading.class_ids)


def without_undecodable(dataset: Dataset, packs: Mapping[str, Pack]) -> Dataset:
    """A truncated file shows itself only when it is decoded for a pack."""
    problems = [problem for pack in packs.values() for problem in pack.problems]
    lost = {problem.file for problem in problems}
    samples = [sample for sample in dataset.samples if sample.name not in lost]
    return replace(dataset, samples=samples, problems=dataset.problems + problems)


def pack_dataset(dataset: Dataset, options: DataOptions, size: InputSize) -> PreparedData:
    packs = {
        split: open_pack(dataset.root, samples, size.stored if split == "train" else size.resize, options.cache_dir, exact=split != "train")
        for split, samples in dataset.splits.items()
    }
    dataset = without_undecodable(dataset, packs)
    dataset = replace(dataset, problems=[*dataset.problems, *checks.find_copies_and_rare_classes(dataset)])
    return PreparedData(dataset, size, {split: pack for split, pack in packs.items() if len(pack)})


def prepare_for_training(dataset: Dataset, options: DataOptions, size: int | None) -> PreparedData:
    """Choose the input size and pack every split, refusing data that no good model could come from."""
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    prepared = pack_dataset(dataset, options, choose_size(dataset, size))
    checks.refuse_heavy_loss(prepared.dataset, options.max_lost_share)
    checks.refuse_untrainable(prepared.dataset)
    return prepared
