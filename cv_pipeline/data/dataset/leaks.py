"""Held-out images that a model knows already, or knows a relative of."""

from collections.abc import Iterator

from cv_pipeline.records import WHOLE, Dataset, Sample

_USED_BEFORE = {"train": (), "val": ("train",), "test": ("train", "val"), WHOLE: ("train", "val")}


def leaks(dataset: Dataset, split: str) -> tuple[list[bool], list[bool]]:
    """For each image of the split: whether it, or a copy, was used in training; and whether it or a relative was."""
    used = _USED_BEFORE[split]
    seen = [one for one in dataset.samples if used and (one.split == "train" or one.known_as in used)]
    pictures = {one.whole_picture for one in seen}
    clusters = {name for one in seen for name in (one.family, one.cluster) if name}
    samples = dataset.splits[split]
    return (
        [one.whole_picture in pictures for one in samples],
        [one.whole_picture in pictures or not clusters.isdisjoint((one.family, one.cluster)) for one in samples],
    )


def leaked_pairs(dataset: Dataset) -> Iterator[tuple[Sample, Sample]]:
    """A held-out image and its copy or relative in train, the closest first."""
    training = {one.whole_picture: one for one in dataset.splits.get("train", [])}
    held_out = {one.whole_picture: one for one in dataset.samples if one.split != "train"}
    for pair in (*((picture, picture) for picture in held_out), *dataset.relatives):
        for first, second in (pair, pair[::-1]):
            if first in held_out and second in training:
                yield held_out.pop(first), training[second]
