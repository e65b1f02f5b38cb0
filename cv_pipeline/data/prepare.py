"""From a folder to checked, split and packed data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cv_pipeline.data import checks
from cv_pipeline.data.formats import FORMATS, recognise
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.pack import Pack, open_pack, pack_folder
from cv_pipeline.data.sizing import InputSize, choose_size
from cv_pipeline.data.split import make_splits
from cv_pipeline.data.tree import Tree
from cv_pipeline.images import Resize
from cv_pipeline.records import WHOLE, Dataset

THUMBNAILS = Resize("pad", 48, 48)
"""For a pack that no network reads: it finds undecodable files and look-alikes."""


@dataclass(frozen=True)
class PreparedData:
    dataset: Dataset
    size: InputSize
    packs: dict[str, Pack]


def read_dataset(options: DataOptions, task: str | None = None, *, whole: bool = False) -> Dataset:
    """Read, check and split a folder. `whole` makes no splits, and puts every image into one."""
    tree = Tree(options.root)
    task, format_name = recognise(tree, task, options.format)
    reading = FORMATS[format_name].read(tree, task, options)
    samples, problems = checks.check(reading, options)
    given = {sample.split for sample in samples} | (reading.unlabelled_splits - {"val"})
    shares = {"val": options.val_share, "test": options.test_share}
    shares = {} if whole else {split: share for split, share in shares.items() if split not in given}
    samples = (
        [sample._replace(split=WHOLE) for sample in samples]
        if whole
        else make_splits(samples, shares, options.split_seed)
    )
    return Dataset(options.root, task, format_name, reading.classes, samples, problems, tuple(shares), reading.ids)


def with_findings(dataset: Dataset, packs: Iterable[Pack]) -> Dataset:
    """Without the truncated files, which show only when they are decoded, and with the checks across images done."""
    problems = [problem for pack in packs for problem in pack.problems]
    lost = {problem.file for problem in problems}
    dataset = replace(dataset, samples=[sample for sample in dataset.samples if sample.name not in lost])
    return replace(dataset, problems=[*dataset.problems, *problems, *checks.find_copies_and_rare_classes(dataset)])


def any_training_pack(dataset: Dataset, options: DataOptions, resize: Resize) -> Pack | None:
    """For finding look-alikes: the pack that training left in the cache, or else a small one framed like it."""
    if "train" not in dataset.splits:
        return None
    samples, stored = dataset.splits["train"], choose_size(dataset, max(resize.height, resize.width)).stored
    if resize == THUMBNAILS or not pack_folder(dataset.root, samples, stored, options.cache_dir, exact=False).exists():
        stored = replace(THUMBNAILS, mode=resize.mode)
    return open_pack(dataset.root, samples, stored, options.cache_dir, exact=False)


def prepare_for_training(dataset: Dataset, options: DataOptions, size: int | None) -> PreparedData:
    """Choose the input size and pack every split, refusing data that no good model could come from."""
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    chosen = choose_size(dataset, size)
    # Only scoring has to see the very pixels that `predict` will.
    packs = {
        split: open_pack(
            dataset.root,
            samples,
            chosen.stored if split == "train" else chosen.resize,
            options.cache_dir,
            exact=split != "train",
        )
        for split, samples in dataset.splits.items()
    }
    dataset = with_findings(dataset, packs.values())
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    return PreparedData(dataset, chosen, {split: packs[split] for split in dataset.splits})
