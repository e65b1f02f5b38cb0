"""What a run says about its data: `dataset.json`, `splits.csv` and a few lines on the console."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from cv_pipeline.console import counted
from cv_pipeline.errors import some
from cv_pipeline.files import spreadsheet_text, write_csv, write_json
from cv_pipeline.records import SPLITS, WHOLE, Dataset

TEACHING = "teacher, or the images of data.unlabelled,"


def _family_sizes(dataset: Dataset) -> list[int]:
    """Files, of those that have relatives or copies."""
    sizes = Counter({one.file: one.family for one in dataset.samples}.values())
    return [size for size in sizes.values() if size > 1]


def _excluded(dataset: Dataset) -> dict[str, int]:
    counts = Counter(one.split for one in dataset.excluded)
    found = {split: counts[split] for split in (*SPLITS, WHOLE)} | {"unusable": dataset.unusable_excluded}
    return {split: count for split, count in found.items() if count}


def _corrected(dataset: Dataset) -> dict[str, int]:
    """The images whose labels `data.corrections` changed."""
    counts = Counter(one.split for one in dataset.samples if one.original is not None)
    return {split: counts[split] for split in dataset.splits} if dataset.corrections else {}


def _teacher(dataset: Dataset) -> dict[str, Any]:
    assert dataset.teacher is not None
    return {"file": dataset.teacher[0], "sha256": dataset.teacher[1], "labelled_images": len(dataset.pseudo_labelled)}


def describe(dataset: Dataset) -> dict[str, Any]:
    families = _family_sizes(dataset)
    return {
        "task": dataset.task,
        "format": dataset.format,
        "read_as": list(dataset.notes),
        "classes": dataset.classes,
        "splits": {
            split: {
                "images": len(samples),
                "labels": dict(zip(dataset.classes, dataset.label_counts(split).tolist(), strict=True)),
            }
            for split, samples in dataset.splits.items()
        },
        "relatives": {"groups": len(families), "images": sum(families)},
        "excluded": _excluded(dataset),
        **({"corrected": corrected} if (corrected := _corrected(dataset)) else {}),
        **({"teacher": _teacher(dataset)} if dataset.teacher else {}),
        "remarks": list(dataset.remarks),
        "problems": [
            {"kind": problem.kind, "file": problem.file, "detail": problem.detail} for problem in dataset.problems
        ],
    }


def write_description(dataset: Dataset, folder: Path) -> None:
    write_json(folder / "dataset.json", describe(dataset))
    rows = ((spreadsheet_text(sample.name), sample.split) for sample in dataset.samples)
    write_csv(folder / "splits.csv", [("image", "split"), *rows])


def signature(dataset: Dataset) -> dict[str, int | str]:
    """A digest of each part of the data's content, so that a change can be named. Where it lies does not count."""
    parts = {
        "classes": dataset.classes,
        "images": [(sample.name, sample.header.digest) for sample in dataset.samples],
        "splits": [sample.split for sample in dataset.samples],
        "labels": [sample.target.digest() for sample in dataset.samples],
    }
    if dataset.teacher:
        parts[TEACHING] = [dataset.teacher[1], *(sample.header.digest for sample in dataset.pseudo_labelled)]
    digests = {name: hashlib.sha256(ascii(part).encode()).hexdigest() for name, part in parts.items()}
    return {"number of images": len(dataset.samples), **digests}


def remarks(dataset: Dataset) -> list[str]:
    """What decided the splits, besides the files' places."""
    said = list(dataset.remarks)
    if families := _family_sizes(dataset):
        spread = Counter(family for family, _ in {(one.family, one.split) for one in dataset.samples})
        parted = sum(count > 1 for count in spread.values())
        where = f"; {parted:,} of them lie in more than one split" if parted else ", each in one split"
        said.append(f"relatives: {sum(families):,} images form {counted(len(families), 'group')}{where}")
    if dataset.drawn_splits and (cut := {one.family for one in dataset.samples if one.piece and not one.group}):
        said.append(
            f"{counted(len(cut), 'group')} had to be cut up for every class to reach every split, so the scores are "
            "too good. Add images of other scenes"
        )
    if dataset.drawn_splits and (known := sum(one.known_as is not None for one in dataset.samples)):
        said.append(
            f"{counted(known, 'image')} that a given model knows stay in the earliest split that one had them in"
        )
    if excluded := _excluded(dataset):
        said.append(f"data.exclude leaves out {', '.join(f'{count:,} {split}' for split, count in excluded.items())}")
    if corrected := _corrected(dataset):
        counts = ", ".join(f"{count:,} {split}" for split, count in corrected.items())
        said.append(f"data.corrections changes the labels of {counts} images")
    if dataset.teacher:
        further = f", and from its labels for {counted(len(dataset.pseudo_labelled), 'further image')}"
        said.append(f"the model learns from a teacher{further * bool(dataset.pseudo_labelled)}")
    return said


def summary_lines(dataset: Dataset) -> str:
    sizes = ", ".join(f"{len(samples):,} {split}" for split, samples in dataset.splits.items())
    classes = counted(len(dataset.classes), dataset.kind.class_word)
    # A table's other columns may have been taken for targets too.
    names = f" ({some(dataset.classes)})" if dataset.format == "table" and not dataset.kind.spatial else ""
    lines = [f"Data: {dataset.task}, {dataset.format} format, {classes}{names}; images: {sizes}"]
    lines += [f"  read as: {'; '.join(dataset.notes)}"] * bool(dataset.notes)
    lines += [f"  {remark}" for remark in remarks(dataset)]
    for kind, count in Counter(problem.kind for problem in dataset.problems).items():
        first = next(problem for problem in dataset.problems if problem.kind == kind)
        more = f" (dataset.json lists {count - 1:,} more like this)" if count > 1 else ""
        lines.append(f"  {kind.replace('_', ' ')}: {first.file}: {first.detail}{more}")
    return "\n".join(lines)
