"""What the readers share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from cv_pipeline.data.formats.names import split_in_folders, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_start
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Target
from cv_pipeline.targets.regions import Regions

_MOST_SHARED_FILES = 200


@contextmanager
def reading_as(format_name: str, place: object) -> Iterator[None]:
    """Turns what a malformed file makes its parser raise into one message."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError, OSError) as error:
        fault = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"Cannot read {place} as {format_name}: {fault}. Mend it or export it again.") from None


def class_name(value: object, owner: str) -> str:
    """For use inside `reading_as`."""
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError(f"{owner} has no class name")
    return str(value)


def as_written(place: str, name: str, numbers: object) -> str:
    """Names a box so that the user can find it in the label file."""
    return f"{place}: the “{name}” box {numbers}"


def shared_text_files(tree: Tree) -> dict[str, str]:
    """How the text files begin that are not about one image. Of very many, only the shallowest."""

    def find() -> dict[str, str]:
        names = [name for name in tree.with_suffix(".txt") if not tree.images_with_stem(stem(name))]
        names = sorted(names, key=lambda name: name.count("/"))[:_MOST_SHARED_FILES]
        return {name: read_start(tree.root / name) for name in names}

    return tree.once("shared text files", find)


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
        # The labels' own splits may come from names such as `WIDER_train`.
        split = split_of(name) or (None if None in labelled_splits else split_in_folders(name))
        if split is not None and split not in labelled_splits:
            reading.unlabelled_splits.add(split)
        elif background is None or split not in labelled_splits:
            reading.problems.append(Problem("missing_label", name, "has no label and is left out", loses_image=True))
        else:
            reading.problems.append(Problem("missing_label", name, "has no label file and counts as background"))
            reading.entries.append(Entry(name, background, split))


def orphan(label_file: str, image: str) -> Problem:
    return Problem("orphan_label", label_file, f"labels the image {image}, which is not there", loses_image=True)
