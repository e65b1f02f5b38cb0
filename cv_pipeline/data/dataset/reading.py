"""From a folder to a data set: read, edit, check and split."""

from dataclasses import replace

import numpy as np

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.crops import as_crops
from cv_pipeline.data.dataset.duplicates import with_pictures
from cv_pipeline.data.dataset.edits import with_class_edits, with_splits_and_groups, without_excluded
from cv_pipeline.data.dataset.pixels import settle_rendering
from cv_pipeline.data.dataset.splits import make_splits
from cv_pipeline.data.formats.layout import read_labels
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import WHOLE, Dataset, Reading
from cv_pipeline.targets import VOID, Instances, Mask
from cv_pipeline.targets.instances import RESERVED_NAMES


def read_dataset(options: DataOptions, task: str | None = None, *, whole: bool = False) -> Dataset:
    """Read, check and split a folder. `whole` makes no splits, and puts every image into one."""
    if not options.crops:
        return _read_images(options, task, whole=whole)
    if task not in (None, "classification"):
        raise InputError(f"data.crops=true classifies boxes, so leave out task={task}.")
    return as_crops(_read_images(options, "detection", whole=whole))


def _read_images(options: DataOptions, task: str | None, *, whole: bool) -> Dataset:
    task, format_name, reading = read_labels(options, task)
    options = replace(options, root=reading.root or options.root)
    reading = with_class_edits(without_excluded(reading, options), options)
    if TASKS[task].kind is Mask and len(reading.classes) > VOID:
        raise InputError(
            f"Segmentation takes up to {VOID} classes, not {len(reading.classes)}. Merge some with data.rename."
        )
    reading = _with_all_fields(reading, options)
    samples, problems = checks.check(reading, options)
    found, notes = settle_rendering([sample.header for sample in samples], options)
    rendering = replace(options, **found).rendering
    samples = with_pictures(
        [sample._replace(rendering=rendering) for sample in samples], options.root, options.cache_dir
    )
    dataset = Dataset(
        root=options.root,
        task=task,
        format=format_name,
        classes=reading.classes,
        samples=samples,
        problems=problems,
        made_splits=(),
        ids=reading.ids,
        fields=options.fields,
        notes=[*reading.notes, *notes],
        settled=reading.settled | found,
    )
    if whole:
        return replace(dataset, samples=[sample._replace(split=WHOLE) for sample in samples])
    own_splits = {sample.split for sample in samples}
    samples = with_splits_and_groups(samples, options)
    placed = {sample.split for sample in samples}
    # A table that leaves some images out does not stand in for the draw: they are new, and get their share.
    given = own_splits if None in placed else placed
    # A split that is there without labels is not replaced, but training cannot do without validation.
    given = given | (reading.unlabelled_splits - {"val"})
    shares = {"val": options.val_share, "test": options.test_share}
    shares = {split: share for split, share in shares.items() if split not in given}
    samples = make_splits(samples, shares, options.split_seed)
    return replace(dataset, samples=samples, made_splits=tuple(set(shares) - placed))


def _with_all_fields(reading: Reading, options: DataOptions) -> Reading:
    """Objects from a format that has no such keys get NaN, so that all have the same columns."""
    if not options.fields:
        return reading
    if taken := options.fields.keys() & RESERVED_NAMES:
        raise InputError(f"data.fields names {some(sorted(taken))}, which every object has already. Rename that key.")
    entries, filled = [], set[str]()
    for entry in reading.entries:
        if isinstance(objects := entry.target, Instances):
            objects = objects if objects.fields else objects.with_fields_from([{}] * len(objects), options.fields)
            filled |= {name for name, field in objects.fields.items() if np.isfinite(field.values).any()}
        entries.append(entry._replace(target=objects))
    # A model's own fields need not be there for its boxes to be scored.
    if (empty := options.fields.keys() - filled) and "fields" not in options.inherited:
        raise InputError(
            f"data.fields names {some(sorted(empty))}, but no COCO box under {options.root} has that key. Leave it out."
        )
    return replace(reading, entries=entries)
