"""A teacher's labels for the images of `data.unlabelled`. They are cached, as `predict` would write them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.build.predictor import own_code
from cv_pipeline.config.sections import Config
from cv_pipeline.console import counted, progress_bar, say
from cv_pipeline.data.cache import cached, fingerprint
from cv_pipeline.data.dataset.history import History
from cv_pipeline.data.dataset.unlabelled import usable_images
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels, opened
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Result
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import NamedResult
from cv_pipeline.inference.writers.lines import lines_writer
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.targets import Instances, Mask, Target
from cv_pipeline.targets.base import ClassIndex, RecordContext
from cv_pipeline.targets.instances import fields_from
from cv_pipeline.targets.keypoints import VISIBLE, Keypoints
from cv_pipeline.targets.mask import Origin

_DOUBTFUL = 0.5
"""A box from this share of its threshold up to the threshold is an ignore region."""
_LEAST_POINT_SCORE = 0.5


def _predict(config: Config, samples: Sequence[Sample], folder: Path) -> None:
    teacher = load_predictor(config.file("teacher"), partial(own_code, None), config.trainer.accelerator)
    if teacher.card.kind is Instances:
        teacher = teacher.at_threshold(_DOUBTFUL * teacher.thresholds.min())
    results = teacher.stream(ImageFile(Path(), one.name) for one in samples)
    with lines_writer(folder, teacher.card) as write, progress_bar("Labelling", len(samples), unit=" images") as bar:
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, Result):
                write(
                    NamedResult(sample.header.digest, sample.header.digest, result.prediction, None, None, result.size)
                )
            bar.update()


def _mask_pixels(path: Path) -> Pixels:
    with opened(path) as image:
        return np.asarray(image)


def _as_labelled_objects(found: Instances, thresholds: Floats, dataset: Dataset) -> Instances:
    assert found.scores is not None
    limits = thresholds[found.labels]
    found = replace(found, ignored=found.scores < limits, scores=None)[found.scores >= _DOUBTFUL * limits]
    if points := found.field_of(Keypoints):
        is_seen = points.values[..., 2:] >= _LEAST_POINT_SCORE
        values = np.dstack([np.where(is_seen, points.values[..., :2], np.nan), VISIBLE * is_seen])
        labelled = Keypoints(values, dataset.skeleton, found.xywh[:, 2:].prod(1))
        found = found.with_fields(lambda one: labelled if one is points else one)
    lacking = {name: kind for name, kind in dataset.fields.items() if name not in found.fields}
    return found.with_more(fields_from([{}] * len(found), lacking))


def _labelled(samples: Sequence[Sample], folder: Path, teacher: ModelCard, dataset: Dataset) -> list[Sample]:
    fields = {name: kind for name, kind in dataset.fields.items() if kind not in ("number", "point")}
    context = RecordContext(ClassIndex(teacher.classes), folder, fields, dataset.skeleton.names)
    thresholds = teacher.decoding.class_thresholds(len(teacher.classes))
    new_index = np.array([dataset.classes.index(name) for name in teacher.classes])
    by_digest, labelled = {one.header.digest: one for one in samples}, []
    with (folder / "predictions.jsonl").open(encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            sample = by_digest[record["image"]]
            target: Target | None = teacher.kind.from_record(record | {"scores": None}, context)
            if isinstance(target, Instances):
                target = _as_labelled_objects(target, thresholds, dataset).fitted(sample.header, lambda *_: None)
            elif isinstance(target, Mask):
                origin = Origin(path := folder / record["mask"], f"{folder.name} {record['image']}")
                target = Mask(partial(_mask_pixels, path), target.size, target.counts(), origin)
            assert target is not None
            labelled.append(sample._replace(target=target.renumbered(new_index, len(new_index))))
    return labelled


def with_pseudo_labels(
    dataset: Dataset, config: Config, teacher: ModelCard, options: DataOptions, histories: Sequence[History]
) -> Dataset:
    assert config.data.unlabelled is not None
    samples, left_out = usable_images(config.data.unlabelled, dataset, options, histories)
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    if not samples:
        raise InputError(f"No image in data.unlabelled={config.data.unlabelled} can be used: {reasons}.")
    key = fingerprint([config.file("teacher")], [one.header.digest for one in samples])
    folder = cached(options.cache_dir, "features", key, partial(_predict, config, samples))
    labelled = _labelled(samples, folder, teacher, dataset)
    say(f"The teacher labelled {counted(len(labelled), 'further image')}." + f" Left out: {reasons}." * bool(reasons))
    return replace(dataset, pseudo_labelled=labelled)
