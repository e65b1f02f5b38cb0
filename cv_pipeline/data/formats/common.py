"""What the readers of per-image label files share."""

from collections.abc import Callable, Iterable

from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Target
from cv_pipeline.targets.regions import Regions


def account_for_unlabelled(
    reading: Reading,
    images: Iterable[str],
    split_of: Callable[[str], str | None],
    background: Target | Regions | None = None,
) -> None:
    """Report the images that no entry names. They become `background` if it is given, and are left out if not."""
    labelled = {entry.name for entry in reading.entries}
    labelled_splits = {entry.split for entry in reading.entries}
    for name in images:
        if name in labelled:
            continue
        split = split_of(name)
        if split is not None and split not in labelled_splits:
            reading.unlabelled_splits.add(split)
        elif background is None or split not in labelled_splits:
            reading.problems.append(Problem("missing_label", name, "has no label and is left out", loses_image=True))
        else:
            reading.problems.append(Problem("missing_label", name, "has no label file and counts as background"))
            reading.entries.append(Entry(name, background, split))


def orphan(label_file: str, image: str) -> Problem:
    return Problem("orphan_label", label_file, f"labels the image {image}, which is not there", loses_image=True)
