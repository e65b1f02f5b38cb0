"""A data set with its packs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.sizing import InputSize
from cv_pipeline.data.loading.pack import Pack, open_pack
from cv_pipeline.data.options import DataOptions
from cv_pipeline.records import Dataset
from cv_pipeline.resizing import Resize

THUMBNAILS = Resize("pad", 48, 48)
"""For a pack that no network reads: it finds undecodable files."""


@dataclass(frozen=True)
class PreparedData:
    dataset: Dataset
    size: InputSize
    packs: dict[str, Pack]
    excluded: dict[str, Pack]
    """The images that `data.exclude` took from each held-out split."""


def with_findings(dataset: Dataset, packs: Iterable[Pack]) -> Dataset:
    """Without the truncated files, which show only when they are decoded, and with the checks across images done."""
    problems = [problem for pack in packs for problem in pack.problems]
    lost = {problem.file for problem in problems}
    dataset = replace(dataset, samples=[sample for sample in dataset.samples if sample.name not in lost])
    return replace(dataset, problems=[*dataset.problems, *problems, *checks.problems_across_images(dataset)])


def prepare_for_training(dataset: Dataset, options: DataOptions, chosen: InputSize) -> PreparedData:
    """Pack every split, refusing data that no good model could come from."""
    # Only scoring has to see the very pixels that `predict` will.
    packs = {
        split: open_pack(
            dataset.root,
            [*samples, *dataset.pseudo_labelled] if split == "train" else samples,
            chosen.stored if split == "train" else chosen.resize,
            options.cache_dir,
            exact=split != "train",
        )
        for split, samples in dataset.splits.items()
    }
    dataset = with_findings(dataset, packs.values())
    checks.refuse_heavy_loss(dataset, options.max_lost_share)
    checks.refuse_untrainable(dataset)
    excluded = {
        split: open_pack(dataset.root, samples, chosen.resize, options.cache_dir)
        for split in ("val", "test")
        if (samples := dataset.of_excluded(split).splits.get(split))
    }
    return PreparedData(dataset, chosen, {split: packs[split] for split in dataset.splits}, excluded)
