"""From a folder to checked, split and packed data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cv_pipeline.data import checks
from cv_pipeline.data.copies import with_pictures
from cv_pipeline.data.crops import as_crops
from cv_pipeline.data.edits import with_class_edits, with_splits_and_groups, without_excluded
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.pack import Pack, open_pack, pack_folder
from cv_pipeline.data.reading import read_labels
from cv_pipeline.data.sizing import Crop, InputSize, choose_size
from cv_pipeline.data.split import make_splits
from cv_pipeline.errors import InputError
from cv_pipeline.images import Resize
from cv_pipeline.records import WHOLE, Dataset
from cv_pipeline.targets import KIND_OF_TASK, VOID, Mask

THUMBNAILS = Resize("pad", 48, 48)
"""For a pack that no network reads: it finds undecodable files and look-alikes."""


@dataclass(frozen=True)
class PreparedData:
    dataset: Dataset
    size: InputSize
    packs: dict[str, Pack]


def read_dataset(options: DataOptions, task: str | None = None, *, whole: bool = False) -> Dataset:
    """Read, check and split a folder. `whole` makes no splits, and puts every image into one."""
    if not options.crops:
        return _read_images(options, task, whole=whole)
    if task not in (None, "classification"):
        raise InputError(f"data.crops=true classifies boxes, so leave out task={task}.")
    return as_crops(_read_images(options, "detection", whole=whole))


def _read_images(options: DataOptions, task: str | None, *, whole: bool) -> Dataset:
    task, format_name, reading = read_labels(options, task)
    reading = with_class_edits(without_excluded(reading, options), options)
    if KIND_OF_TASK[task] is Mask and len(reading.classes) > VOID:
        raise InputError(
            f"Segmentation takes up to {VOID} classes, not {len(reading.classes)}. Merge some with data.rename."
        )
    samples, problems = checks.check(reading, options)
    samples = with_pictures(samples, options.root, options.cache_dir)
    if whole:
        samples = [sample._replace(split=WHOLE) for sample in samples]
        return Dataset(options.root, task, format_name, reading.classes, samples, problems, (), reading.ids)
    own_splits = {sample.split for sample in samples}
    samples = with_splits_and_groups(samples, options)
    placed = {sample.split for sample in samples}
    # A table that leaves some images out does not stand in for the draw: they are new, and get their share.
    given = own_splits if None in placed else placed
    # A split that is there without labels is not replaced, but training cannot do without validation.
    given = given | (reading.unlabelled_splits - {"val"})
    shares = {"val": options.val_share, "test": options.test_share}
    shares = {split: share for split, share in shares.items() if split not in given}
    samples, made = make_splits(samples, shares, options.split_seed), tuple(set(shares) - placed)
    return Dataset(options.root, task, format_name, reading.classes, samples, problems, made, reading.ids)


def with_findings(dataset: Dataset, packs: Iterable[Pack]) -> Dataset:
    """Without the truncated files, which show only when they are decoded, and with the checks across images done."""
    problems = [problem for pack in packs for problem in pack.problems]
    lost = {problem.file for problem in problems}
    dataset = replace(dataset, samples=[sample for sample in dataset.samples if sample.name not in lost])
    return replace(dataset, problems=[*dataset.problems, *problems, *checks.problems_across_images(dataset)])


def any_training_pack(dataset: Dataset, options: DataOptions, resize: Resize) -> Pack | None:
    """For finding look-alikes: the pack that training left in the cache, or else a small one framed like it."""
    if "train" not in dataset.splits:
        return None
    samples = dataset.splits["train"]
    stored = resize if resize.tiled else choose_size(dataset, max(resize.height, resize.width)).stored
    if resize == THUMBNAILS or not pack_folder(dataset.root, samples, stored, options.cache_dir, exact=False).exists():
        stored = THUMBNAILS if resize.tiled else replace(THUMBNAILS, mode=resize.mode)
    return open_pack(dataset.root, samples, stored, options.cache_dir, exact=False)


def prepare_for_training(dataset: Dataset, options: DataOptions, size: int | None, crop: Crop = None) -> PreparedData:
    """Choose the input size and pack every split, refusing data that no good model could come from."""
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    chosen = choose_size(dataset, size, crop)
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
