"""From any labels of defects to good and bad images, of which only the good ones are trained on."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from cv_pipeline.data.dataset.splits import drawn_split
from cv_pipeline.data.formats.good_class import good_classes
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import WHOLE, Dataset, Problem, Sample
from cv_pipeline.targets import Anomaly, Label, Mask
from cv_pipeline.targets.anomaly import CLASSES


def _anomaly(classes: list[str], good: list[str], problems: list[Problem], sample: Sample) -> Anomaly:
    target, size = sample.target, sample.header.size
    kinds = [kind for kind in target.defects(classes, None) if kind not in good]
    if isinstance(target, Mask):
        return Anomaly.labelled(
            size, kinds, target.renumbered(np.array([int(name not in good) for name in classes]), 2)
        )
    mask = getattr(target, "mask", None)
    mask = mask if mask and mask.counts().get(1) else None
    if mask and not kinds:
        problems.append(
            Problem("conflicting_labels", sample.name, "lies with the good images, but has a mask, and counts as bad")
        )
        return Anomaly.labelled(size, CLASSES[1:], mask)
    return Anomaly.labelled(size, kinds and (getattr(target, "kinds", ()) or kinds), mask)


def _good(dataset: Dataset, options: DataOptions) -> list[int]:
    if dataset.kind is not Mask:
        return good_classes(dataset.classes, options, is_needed=dataset.kind in (Label, Anomaly))
    whole = replace(dataset, samples=[one._replace(split=WHOLE) for one in dataset.samples])
    return [whole.background() or 0] if dataset.samples else []


def as_anomalies(dataset: Dataset, options: DataOptions) -> Dataset:
    """From classes of whole images, boxes or masks, before any split is drawn."""
    classes, problems, notes = dataset.classes, list(dataset.problems), list(dataset.notes)
    named = [classes[index] for index in _good(dataset, options)]
    if dataset.kind is not Mask and named not in ([], [CLASSES[0]]):
        notes.append(f"the good images are those of {some(named)} (data.good)")
    convert = partial(_anomaly, classes, named, problems)
    samples = [one._replace(target=convert(one)) for one in dataset.samples]
    if kinds := Counter(kind for one in samples for kind in one.target.defects(CLASSES, 0)):
        notes.append(f"the defects are {some((f'{kind} ({count:,})' for kind, count in kinds.most_common()), 12)}")
    if samples and all(one.target.defects(CLASSES, 0) for one in samples) and not options.inherited:
        raise InputError(
            f"Every image under {dataset.root} has a defect, and task=anomaly learns from good ones. Add some."
        )
    return replace(
        dataset,
        task="anomaly",
        classes=list(CLASSES),
        samples=samples,
        problems=problems,
        notes=notes,
        # A lone folder's name is remembered, so that `evaluate` need not ask.
        settled={**dataset.settled, **({"good": named[0]} if len(classes) == len(named) == 1 else {})},
        ids=None,
        fields={},
        good=0,
    )


def with_bad_held_out(dataset: Dataset, seed: int) -> Dataset:
    """Those that would be trained on go to validation, and half of them to test if that was drawn too."""
    shares = {"val": 0.5, "test": 0.5} if "test" in dataset.made_splits and "test" in dataset.splits else {"val": 1.0}
    moved = {
        one.name: "val" if one.known_as in ("train", "val") else drawn_split(f"bad {one.tie}", shares, seed)
        for one in dataset.samples
        if one.split == "train" and one.target.defects(CLASSES, 0)
    }
    samples = [one._replace(split=moved.get(one.name, one.split)) for one in dataset.samples]
    remark = f"only good images are trained on, so the training split's bad ones went to {' and '.join(shares)}"
    return replace(dataset, samples=samples, remarks=[*dataset.remarks, *[remark] * bool(moved)])
