"""Choosing among the readings of one folder, or joining them: the one that explains the data set wins."""

from collections.abc import Callable, Collection, Iterable, Mapping

from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.errors import InputError
from cv_pipeline.records import Entry, Reading
from cv_pipeline.targets import Label

_NEARLY_ALL = 0.95


def joined(readings: Iterable[Reading]) -> Reading:
    """Of readings that label different images. What one leaves without a label, another may have labelled."""
    parts = list(readings)
    if len(parts) == 1:
        return parts[0]
    whole = Reading(list(dict.fromkeys(name for reading in parts for name in reading.classes)))
    labelled = {name for reading in parts for name in _labelled(reading)}
    for reading in parts:
        entries = reading.with_classes(whole.classes).entries
        whole.entries += [entry for entry in entries if not (_is_background(entry) and entry.name in labelled)]
        whole.problems += reading.problems
        whole.notes += reading.notes
        whole.settled |= reading.settled
        whole.unlabelled_splits |= reading.unlabelled_splits
    whole.unlabelled_splits -= {entry.split for entry in whole.entries}
    whole.problems = [
        one for one in dict.fromkeys(whole.problems) if one.kind != "missing_label" or one.file not in labelled
    ]
    return whole


def _is_background(entry: Entry) -> bool:
    """For lack of a label file, as YOLO has it."""
    return entry.label_file is None and not isinstance(entry.target, Label)


def _labelled(reading: Reading) -> dict[str, Entry]:
    return {entry.name: entry for entry in reading.entries if not _is_background(entry)}


def _in_separate_splits(parts: Iterable[Mapping[str, Entry]]) -> bool:
    splits = [split for entries in parts for split in {entry.split for entry in entries.values()}]
    return len(set(splits)) == len(splits) and None not in splits


def _are_batches(readings: Collection[Reading]) -> bool:
    """Of readings that label different images: whether they are parts of one data set."""
    if _in_separate_splits(map(_labelled, readings)):
        return True
    classes = [set(one.classes) for one in readings if _labelled(one)]
    return not any(one.is_guess for one in readings) and bool(classes and set.intersection(*classes))


def _among_label_files(readings: Mapping[str, Reading]) -> list[str] | None:
    labelled = {name: _labelled(reading) for name, reading in readings.items()}
    images = {image for entries in labelled.values() for image in entries}
    if len(images) == sum(map(len, labelled.values())) and _are_batches(readings.values()):
        return [name for name in readings if labelled[name]] or None
    best, *others = sorted(readings, key=lambda name: -len(labelled[name]))
    is_clear = all(len(labelled[name]) <= (1 - _NEARLY_ALL) * len(images) for name in others)
    return [best] if is_clear else None


def agree(files: Reading, folders: Reading) -> bool:
    """Whether the two put the images that both label into the same classes, by whatever names."""
    ours, theirs = (
        {entry.name: one.classes[entry.target.index] for entry in one.entries if isinstance(entry.target, Label)}
        for one in (files, folders)
    )
    pairs = {(name, theirs[image]) for image, name in ours.items() if image in theirs}
    one_to_one = len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})
    return one_to_one and (len(pairs) > 1 or any(one == other for one, other in pairs))


def _against_folders(names: list[str], files: Reading, folders: Reading) -> list[str] | None:
    ours, theirs = _labelled(files), _labelled(folders)
    if not ours.keys() & theirs.keys():
        return [*names, "folders"] if ours and _are_batches([files, folders]) else None
    if agree(files, folders):
        # The folders have the names, where a list has only numbers. Its splits are used all the same.
        adds_nothing = all(name in theirs and entry.split == theirs[name].split for name, entry in ours.items())
        if adds_nothing or (names == ["lists"] and ours.keys() <= theirs.keys()):
            return ["folders"]
    expected = [name for name, entry in theirs.items() if entry.split not in files.unlabelled_splits - {"train"}]
    if sum(name in ours for name in expected) < _NEARLY_ALL * len(expected):
        return None
    if not agree(files, folders):
        # The folders' own names, given to other images, are as likely a model's predictions as corrections.
        if files.is_guess or set(files.classes) <= set(folders.classes):
            return None
        files.notes.append(f"the classes are from {files.entries[0].label_file}, and not from the folders' names")
    return names


def best_reading(tree: Tree, names: list[str], read: Callable[[str], Reading]) -> tuple[str, Reading]:
    """`names` are the formats that offer the task. Gives the winner's name, or several joined by `+`."""
    if len(names) == 1:
        return names[0], read(names[0])
    choices = " or ".join(f"data.format={name}" for name in names)
    try:
        readings = {name: read(name) for name in names if name != "folders"}
    except InputError as error:
        raise InputError(f"{error} To read only one of the formats there, add {choices}.") from None
    winners = _among_label_files(readings) if len(readings) > 1 else list(readings)
    if winners and "folders" in names:
        files = joined(readings[name] for name in winners)
        try:
            readings["folders"] = read("folders")
        except InputError:
            # Folders that make no sense as classes do not stand in the way of labels for all the images.
            if len(files.entries) < _NEARLY_ALL * len(tree.images):
                raise
        else:
            winners = _against_folders(winners, files, readings["folders"])
    if not winners:
        counts = ", ".join(f"{name} labels {len(_labelled(reading)):,}" for name, reading in readings.items())
        raise InputError(
            f"{tree.root} holds labels in several formats: of {len(tree.images):,} images, {counts}. Add {choices}."
        )
    return "+".join(winners), joined(readings[name] for name in winners)
