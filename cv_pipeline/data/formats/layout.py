"""From a folder to one `Reading`: recognising its format, and joining parts in different formats."""

from collections import defaultdict
from dataclasses import replace

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.formats import FORMATS, recognise
from cv_pipeline.data.formats.leftovers import account_for_leftovers
from cv_pipeline.data.formats.names import split_named, stem
from cv_pipeline.data.formats.parquet_images import unpacked
from cv_pipeline.data.formats.rivals import best_reading, joined
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions, Part
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import read_text
from cv_pipeline.records import SPLITS, Reading

TASK_FILE = ".task"
"""Beside the labels that `predict` writes, as most formats would allow several tasks."""


def recognised_trees(options: DataOptions, task: str | None) -> tuple[str, list[tuple[Tree, list[str]]]]:
    """The task, and the files with the formats that offer it. Parts of one format are read together, to agree."""
    noted = (options.root / part.labels / TASK_FILE for part in options.parts if part.labels)
    task = task or next((text for file in noted if file.is_file() and (text := read_text(file)) in TASKS), None)
    options = replace(options, task=task)
    if not options.parts:
        tree = Tree(options.root)
        if tree.with_suffix(".parquet") and (folder := unpacked(tree, options.cache_dir)):
            tree = Tree(folder)
        task, names = recognise(tree, task, options.format, options)
        return task, [(tree, names)]
    tasks, parts_of = set(), defaultdict[tuple[str, ...], list[Part]](list)
    for part in options.parts:
        its_task, names = recognise(Tree(options.root, [part]), task, part.format or options.format, options)
        tasks.add(its_task)
        parts_of[tuple(names)].append(part)
    if len(tasks) > 1:
        raise InputError(f"The splits' labels are for different tasks: {some(sorted(tasks))}.")
    return tasks.pop(), [(Tree(options.root, parts), list(names)) for names, parts in parts_of.items()]


def _with_listed_splits(reading: Reading, tree: Tree) -> Reading:
    """Where the labels tell no splits, lists such as `meta/train.txt` may. A line is a path, perhaps with a class."""
    if any(entry.split for entry in reading.entries):
        return reading
    listed: dict[str, str] = {}
    lists = [
        (split, name)
        for name in tree.with_suffix(".txt")
        if (split := split_named(stem(name))) and not tree.images_with_stem(stem(name))
    ]
    for split, name in sorted(lists, key=lambda pair: SPLITS.index(pair[0])):
        for line in filter(None, map(str.strip, read_text(tree.root / name).splitlines())):
            if image := tree.find_image(line, name, None) or tree.find_image(line.rsplit(None, 1)[0], name, None):
                listed.setdefault(image, split)
    if not listed:
        return reading
    reading.notes.append(f"the splits are from {some(name for _, name in lists)}")
    return replace(reading, entries=[entry._replace(split=listed.get(entry.name)) for entry in reading.entries])


def _sources(reading: Reading, format_name: str) -> list[str]:
    """A note on where the labels are from."""
    files = list(dict.fromkeys(entry.label_file for entry in reading.entries if entry.label_file))
    found = [some(files) if len(files) <= 3 else f"{len(files):,} files such as {files[0]}"] * bool(files)
    by_folders = "folders" in format_name or format_name == "inspection"
    return [f"labels from {' and '.join(found + ['the names of folders'] * by_folders)}"]


def _read(tree: Tree, names: list[str], task: str, options: DataOptions) -> tuple[str, Reading]:
    format_name, reading = best_reading(tree, names, lambda name: FORMATS[name].read(tree, task, options))
    reading = _with_listed_splits(reading, tree)
    reading.notes[:0] = _sources(reading, format_name) if reading.entries else []
    if tree.richer_tasks:
        reading.notes.append(f"the labels also allow {' and '.join(f'task={one}' for one in tree.richer_tasks)}")
    if tree.previews:
        reading.notes.append(f"{len(tree.previews):,} previews such as {min(tree.previews)} are left out")
    if not options.parts:
        account_for_leftovers(tree, reading, format_name, options)
    return format_name, reading


def read_labels(options: DataOptions, task: str | None) -> tuple[str, str, Reading]:
    """The task, the format's name, and what the label files say."""
    task, trees = recognised_trees(options, task)
    names, readings = zip(*(_read(*one, task, replace(options, task=task)) for one in trees), strict=True)
    reading = joined(readings)
    if (root := trees[0][0].root) != options.root:
        reading.root, names = root, ("parquet",)
        reading.notes[:1] = [f"the images are unpacked into {root}"]
    return task, "+".join(names), reading
