"""A classification data set made of a detection data set's boxes."""

from dataclasses import replace

from cv_pipeline.records import Dataset
from cv_pipeline.targets import Instances, Label


def as_crops(dataset: Dataset) -> Dataset:
    """One sample for each box, in its image's split, and called `IMAGE#N`. Ignore regions give none."""
    samples = []
    for sample in dataset.samples:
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
    return replace(dataset, task="classification", samples=samples)
