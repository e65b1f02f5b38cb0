"""From a folder to a data set: read, edit, check and split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import counted
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.dataset.anomalies import as_anomalies, with_bad_held_out
from cv_pipeline.data.dataset.corrections import with_corrections
from cv_pipeline.data.dataset.crops import as_crops
from cv_pipeline.data.dataset.duplicates import with_pictures
from cv_pipeline.data.dataset.edits import excluded_names, with_class_edits, with_splits_and_groups
from cv_pipeline.data.dataset.history import History, with_known_splits
from cv_pipeline.data.dataset.pixels import settle_rendering
from cv_pipeline.data.dataset.relatives import with_families
from cv_pipeline.data.dataset.splits import make_splits
from cv_pipeline.data.formats.good_class import good_classes
from cv_pipeline.data.formats.layout import read_labels
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.records import SPLITS, WHOLE, Dataset, Entry, Reading, Sample
from cv_pipeline.targets import VOID, Anomaly, Instances, Label, Mask
from cv_pipeline.targets.instances import RESERVED_NAMES, fields_from
from cv_pipeline.targets.keypoints import Keypoints


def read_dataset(
    options: DataOptions, task: str | None = None, *, whole: bool = False, histories: Sequence[History] = ()
) -> Dataset:
    """Read, check and split a folder. `whole` makes no splits, and puts every image into one.

    `histories` are those of the models to score or to start from. What they have used is not held out.
    """
    if options.crops and task not in (None, "classification"):
        raise InputError(f"data.crops=true classifies boxes, so leave out task={task}.")
    dataset = _checked(options, "detection" if options.crops else task)
    options = replace(options, root=dataset.root)
    if task == "anomaly":
        dataset = as_anomalies(dataset, options)
    samples = with_pictures(dataset.samples, options.root, options.cache_dir)
    is_split = {one.split for one in samples if not one.is_excluded} == set(SPLITS)
    may_be_drawn = not is_split or whole or options.splits is not None
    samples, relatives = with_families(samples, options.root, options.cache_dir, may_be_drawn=may_be_drawn)
    dataset = _split(replace(dataset, samples=samples, relatives=relatives), options, histories, whole=whole)
    samples, excluded = ([one for one in dataset.samples if one.is_excluded == which] for which in (False, True))
    dataset = replace(dataset, samples=samples, excluded=excluded)
    dataset = as_crops(dataset) if options.crops else dataset
    dataset = with_corrections(dataset, options.corrections) if options.corrections else dataset
    if dataset.kind is Label:
        return replace(dataset, good=next(iter(good_classes(dataset.classes, options, is_needed=False)), None))
    return with_bad_held_out(dataset, options.split_seed) if dataset.kind is Anomaly else dataset


def _checked(options: DataOptions, task: str | None) -> Dataset:
    """The excluded images are still among its samples, so that leaving them out moves no other."""
    task, format_name, reading = read_labels(options, task)
    options = replace(options, root=reading.root or options.root)
    reading, left_out = excluded_names(reading, options)
    reading = with_class_edits(reading, options)
    if TASKS[task].kind is Mask and len(reading.classes) > VOID:
        raise InputError(
            f"Segmentation takes up to {VOID} classes, not {len(reading.classes)}. Merge some with data.rename."
        )
    reading = _with_one_skeleton(_with_all_fields(reading, task, options), options)
    kept = [entry for entry in reading.entries if entry.name not in left_out]
    samples, problems = checks.check(replace(reading, entries=kept), options)
    found, notes = settle_rendering([sample.header for sample in samples], options)
    others = list({entry.name: entry for entry in reading.entries if entry.name in left_out}.values())
    excluded = checks.check(Reading(reading.classes, others), options)[0] if others else []
    rendering = replace(options, **found).rendering
    return Dataset(
        root=options.root,
        task=task,
        format=format_name,
        classes=reading.classes,
        samples=[one._replace(rendering=rendering, is_excluded=one.name in left_out) for one in (*samples, *excluded)],
        problems=problems,
        made_splits=(),
        ids=reading.ids,
        fields={**options.fields, **TASKS[task].fields},
        notes=[*reading.notes, *notes],
        settled=reading.settled | found,
        unusable_excluded=len(left_out) - len(excluded),
    )


def _split(dataset: Dataset, options: DataOptions, histories: Sequence[History], *, whole: bool) -> Dataset:
    def splits_of(samples: list[Sample]) -> set[str | None]:
        return {one.split for one in samples if not one.is_excluded}

    own_splits, samples = splits_of(dataset.samples), with_splits_and_groups(dataset.samples, options)
    if whole:
        samples, _ = with_known_splits([one._replace(split=WHOLE) for one in samples], histories)
        return replace(dataset, samples=samples)
    placed = splits_of(samples)
    # A table that leaves some images out does not stand in for the draw: they are new, and get their share.
    given = own_splits if None in placed else placed
    # A split that is there without labels is not replaced.
    given = given | {problem.file for problem in dataset.problems if problem.kind == "unlabelled_split"}
    samples, moved = with_known_splits(samples, histories)
    if "val" not in splits_of(samples):
        # Training cannot do without it, so it is drawn even from what a table calls train.
        given, samples = given - {"val"}, [one._replace(pinned=False) for one in samples]
    shares = {"val": options.val_share, "test": options.test_share}
    shares = {split: share for split, share in shares.items() if split not in given}
    remark = f"the model was trained or tuned on {counted(moved, 'held-out image')}, now moved to the split it had then"
    return replace(
        dataset,
        samples=make_splits(samples, shares, options.split_seed),
        made_splits=tuple(split for split in shares if split not in placed),
        drawn_splits=tuple(shares),
        remarks=[remark] * bool(moved),
    )


def _with_all_fields(reading: Reading, task: str, options: DataOptions) -> Reading:
    """Objects from a format that has no such keys get NaN, so that all have the same columns."""
    if not options.fields:
        return reading
    if taken := options.fields.keys() & {*RESERVED_NAMES, *TASKS[task].fields}:
        raise InputError(f"data.fields names {some(sorted(taken))}, which every object has already. Rename that key.")
    entries, filled = [], set[str]()
    for entry in reading.entries:
        if isinstance(objects := entry.target, Instances):
            lacking = {name: kind for name, kind in options.fields.items() if name not in objects.fields}
            objects = objects.with_more(fields_from([{}] * len(objects), lacking))
            filled |= {name for name in options.fields if np.isfinite(objects.fields[name].values).any()}
        entries.append(entry._replace(target=objects))
    # A model's own fields need not be there for its boxes to be scored.
    if (empty := options.fields.keys() - filled) and "fields" not in options.inherited:
        raise InputError(
            f"data.fields names {some(sorted(empty))}, but no COCO box under {options.root} has that key. Leave it out."
        )
    return replace(reading, entries=entries)


def _with_one_skeleton(reading: Reading, options: DataOptions) -> Reading:
    """With the pairs that the user gives, and a note on those that there are."""
    targets = (entry.target for entry in reading.entries if isinstance(entry.target, Instances))
    skeleton, *others = {points.skeleton: None for one in targets if (points := one.field_of(Keypoints))} or [None]
    if skeleton is None:
        return reading
    if not skeleton.names or any(other and other.names != skeleton.names for other in others):
        raise InputError(f"The labels under {options.root} must all name the same keypoints, in the same order.")
    if options.flip_pairs is not None:
        named = [*options.flip_pairs, *options.flip_pairs.values()]
        if not set(named) <= set(skeleton.names) or len(set(named)) < len(named):
            raise InputError(
                f"data.flip_pairs must name points at most once each, out of: {', '.join(skeleton.names)}."
            )
        partner = {**options.flip_pairs, **{right: left for left, right in options.flip_pairs.items()}}
        skeleton = skeleton._replace(
            mirrored=tuple(skeleton.names.index(partner.get(one, one)) for one in skeleton.names)
        )
    pairs = [f"{skeleton.names[i]} and {skeleton.names[j]}" for i, j in enumerate(skeleton.mirrored or ()) if i < j]
    reading.notes.append(
        counted(len(skeleton.names), "keypoint") + f", of which a mirror swaps {some(pairs, 3)}" * bool(pairs)
    )

    def with_it(entry: Entry) -> Entry:
        assert isinstance(entry.target, Instances)
        return entry._replace(
            target=entry.target.with_fields(
                lambda one: replace(one, skeleton=skeleton) if isinstance(one, Keypoints) else one
            )
        )

    return replace(reading, entries=list(map(with_it, reading.entries)))
