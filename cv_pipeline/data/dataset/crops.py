"""A classification data set made of a detection data set's boxes."""

from collections.abc import Sequence
from dataclasses import replace

from cv_pipeline.records import Dataset, Sample
from cv_pipeline.targets import Instances, Label


def _crops(images: Sequence[Sample]) -> list[Sample]:
    samples = []
    for sample in images:
        assert isinstance(sample.target, Instances)
        boxes = sample.target[~sample.target.ignored]
        for number, (label, corners) in enumerate(zip(boxes.labels.tolist(), boxes.windows(), strict=True), 1):
            x0, y0, x1, y1 = corners
            samples.append(
                sample._replace(
                    name=f"{sample.name}#{number}",
                    header=sample.header._replace(width=x1 - x0, height=y1 - y0),
                    target=Label(label),
                    picture=f"{sample.picture}#{number}",
                    window=corners,
                )
            )
    return samples


def as_crops(dataset: Dataset) -> Dataset:
    """One sample for each box, in its image's split, and called `IMAGE#N`. Ignore regions give none."""
    return replace(dataset, task="classification", samples=_crops(dataset.samples), excluded=_crops(dataset.excluded))
