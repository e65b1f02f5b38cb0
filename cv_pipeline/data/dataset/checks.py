"""Setting what a reader found against the images themselves."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from cv_pipeline.data.cache import fingerprint, remembered
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some
from cv_pipeline.images import NEEDS_HEIF_PLUGIN, SKETCH_SIDE, Header, UnreadableImage, heif_plugin, read_header
from cv_pipeline.parallel import map_with_progress
from cv_pipeline.records import SPLITS, Dataset, Entry, Problem, Reading, Sample
from cv_pipeline.rendering import Rendering
from cv_pipeline.targets import Anomaly, Instances, Label, Mask

_RARE_BELOW = 5


def _header_or_reason(rendering: Rendering, path: Path) -> Header | str:
    try:
        return read_header(path, rendering)
    except UnreadableImage as error:
        return error.reason


def read_headers(paths: list[Path], rendering: Rendering, cache_dir: Path) -> list[Header | str]:
    """Or the reason why a file has none."""
    rendering = replace(rendering, levels=None, background="white")
    facts = remembered(
        cache_dir,
        fingerprint(paths, "headers", SKETCH_SIDE, rendering, heif_plugin()),
        lambda: list(map_with_progress(partial(_header_or_reason, rendering), paths, "Checking images")),
    )
    return [
        fact if isinstance(fact, str) else Header._make(tuple(one) if isinstance(one, list) else one for one in fact)
        for fact in facts
    ]


def _one_entry_an_image(entries: list[Entry], root: Path, problems: list[Problem]) -> list[Entry]:
    """In name order. An image listed in two splits stays in the earlier, so that it is not scored as unseen."""
    kept: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: (entry.name, (*SPLITS, None).index(entry.split))):
        first = kept.setdefault(entry.name, entry)
        if first is not entry and first.split == entry.split:
            raise InputError(
                f"{root / entry.name} is labelled twice, in {first.label_file} and {entry.label_file}. "
                "Merge them into one, or choose with data.labels=."
            )
        if first is not entry and entry.split:
            problems.append(
                Problem("duplicate", entry.name, f"is listed in {entry.split} too, and stays in {first.split}")
            )
    return list(kept.values())


def check(reading: Reading, options: DataOptions) -> tuple[list[Sample], list[Problem]]:
    """The usable samples, with labels in upright pixels, and what was wrong."""
    problems = list(reading.problems)
    problems += [
        Problem("unlabelled_split", split, "has no labels and is not used")
        for split in sorted(reading.unlabelled_splits)
    ]
    entries = _one_entry_an_image(reading.entries, options.root, problems)
    headers = read_headers([options.root / entry.name for entry in entries], options.rendering, options.cache_dir)
    samples, complaints = [], list[tuple[str, str]]()
    for entry, fact in zip(entries, headers, strict=True):
        if fact == NEEDS_HEIF_PLUGIN:
            # They would be all of one phone's photos, and no chance few.
            kind = "unexplained" if options.strict else "unreadable"
            problems.append(Problem(kind, entry.name, f"cannot be read. {fact}"))
            continue
        if isinstance(fact, str):
            problems.append(Problem("unreadable", entry.name, fact, loses_image=True))
            continue

        complaints.clear()
        target = entry.target.fitted(fact, lambda kind, detail: complaints.append((kind, detail)))
        problems += [
            Problem.in_labels(kind, entry.label_file, entry.name, detail, target is None) for kind, detail in complaints
        ]
        if target is not None:
            samples.append(Sample(entry.name, fact, target, entry.split))
    return _with_pixel_counts(samples, options.cache_dir), problems


def _with_pixel_counts(samples: list[Sample], cache_dir: Path) -> list[Sample]:
    """Masks that are drawn from outlines are counted once, since counting means drawing them."""
    masks = {
        i: one.target
        for i, one in enumerate(samples)
        if isinstance(one.target, Mask) and one.target.known_counts is None
    }
    if masks:
        key = fingerprint([], "counts", [(mask.origin, mask.size) for mask in masks.values()])
        counts = remembered(
            cache_dir,
            key,
            lambda: [
                list(one.items()) for one in map_with_progress(Mask.counts, list(masks.values()), "Drawing masks")
            ],
        )
        for (i, mask), found in zip(masks.items(), counts, strict=True):
            samples[i] = samples[i]._replace(target=replace(mask, known_counts=dict(found)))
    return samples


def refuse_heavy_loss(dataset: Dataset, max_share: float) -> None:
    lost = [problem for problem in dataset.problems if problem.loses_image and problem.kind != "missing_label"]
    unlabelled = [problem for problem in dataset.problems if problem.loses_image and problem.kind == "missing_label"]
    if dataset.samples and len(unlabelled) > max(0.5, max_share) * (len(unlabelled) + len(dataset.samples)):
        raise InputError(
            f"Read as {dataset.format}, "
            f"{len(unlabelled):,} images under {dataset.root} have no label "
            f"and only {len(dataset.samples):,} have one. "
            "If that is the wrong format, give data.format=. To use only the labelled images, "
            "add data.max_lost_share=1."
        )
    if unexplained := next((problem for problem in dataset.problems if problem.kind == "unexplained"), None):
        raise InputError(f"Under {dataset.root}, {unexplained.file} {unexplained.detail}.")
    total = len(lost) + len(dataset.samples)
    if not total:
        raise InputError(f"No image under {dataset.root} has a label. `cv-pipeline inspect` lists what was found.")
    if not dataset.samples or len(lost) > max(1, max_share * total):
        first = f", such as {lost[0].file} ({lost[0].detail})" if lost else ""
        raise InputError(
            f"{len(lost):,} of the {total:,} labelled images under {dataset.root} cannot be used{first}. "
            "The report of `cv-pipeline inspect` lists them. Mend them, or raise data.max_lost_share."
        )


def refuse_untrainable(dataset: Dataset) -> None:
    if "train" not in dataset.splits or "val" not in dataset.splits:
        raise InputError(
            f"{dataset.root} has too few distinct labelled images to both train and validate on. Add more."
        )
    if dataset.kind is Label and len(dataset.classes) < 2:
        raise InputError(
            f"{dataset.root} has only the class {some(dataset.classes)}, and a classifier needs two or more."
        )
    present = {split: dataset.label_counts(split) > 0 for split in dataset.splits}
    for split, classes in present.items():
        if not classes.any() and split != "test":
            raise InputError(f"The {split} split of {dataset.root} holds no labelled {dataset.kind.unit}. Add some.")
        targets = (one.target for one in dataset.splits[split] if isinstance(one.target, Instances))
        if dataset.skeleton.names and split != "test" and all(one.unscored.all() for one in targets):
            raise InputError(f"The {split} split of {dataset.root} holds no usable keypoint. Add some, or mend them.")
        if dataset.kind is Anomaly:
            if split == "val" and not classes[0]:
                raise InputError(
                    f"The val split of {dataset.root} needs good images too, to set a threshold by. Add some."
                )
        elif classes.any() and not (classes & present["train"]).any():
            names = some(name for name, there in zip(dataset.classes, classes, strict=True) if there)
            raise InputError(
                f"The {split} split of {dataset.root} shares no class with train: it has {names}. Use the same names."
            )


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(". ").removesuffix(".0")


def problems_across_images(dataset: Dataset) -> Iterator[Problem]:
    originals: dict[str, Sample] = {}
    groups: dict[str, set[str]] = defaultdict(set)
    for sample in sorted(dataset.samples, key=lambda sample: sample.split != "train"):
        # A part's bad views are held out even where its good ones are trained on.
        if sample.group and sample.split and not (isinstance(sample.target, Anomaly) and sample.target.is_bad):
            groups[sample.group].add(sample.split)
        if (first := originals.setdefault(sample.picture, sample)) is sample:
            continue
        kind, copy = (
            ("duplicate", "a copy")
            if sample.header.digest == first.header.digest
            else ("near_duplicate", "a re-encoded or resized copy")
        )
        if sample.split != first.split:
            yield Problem(kind, sample.name, f"in {sample.split} is {copy} of {first.name} in {first.split}")
        if first.target.contradicts(sample.target):
            yield Problem("conflicting_labels", sample.name, f"is {copy} of {first.name} with other labels")
    for group, splits in groups.items():
        if len(splits) > 1:
            yield Problem("split_group", group, f"has images in {' and '.join(sorted(splits))}, by the splits given")
    spellings: dict[str, str] = {}
    for name in dataset.classes:
        if (other := spellings.setdefault(_spelling(name), name)) != name:
            yield Problem("similar_classes", name, f"is spelt almost like {other}; data.rename can merge them")
    images_with = Counter(index for sample in dataset.splits.get("train", []) for index in sample.target.counts())
    for index, name in enumerate(dataset.classes[: 1 if dataset.kind is Anomaly else None] if images_with else ()):
        if images_with[index] < _RARE_BELOW:
            yield Problem("rare_class", name, f"is in only {images_with[index]} of the training images")
