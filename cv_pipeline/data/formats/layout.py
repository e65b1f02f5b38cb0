"""From a folder to one `Reading`: recognising its format, and joining parts in different formats."""

from collections import defaultdict
from dataclasses import replace

from cv_pipeline.data.formats import FORMATS, recognise
from cv_pipeline.data.formats.names import split_named, stem
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions, Part
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import read_text
from cv_pipeline.records import SPLITS, Reading


def recognised_trees(options: DataOptions, task: str | None) -> tuple[str, dict[str, Tree]]:
    """The task, and the files of each format. Parts of one format are read together, so that they agree."""
    options = replace(options, task=task)
    if not options.parts:
        tree = Tree(options.root)
        task, format_name = recognise(tree, task, options.format, options)
        return task, {format_name: tree}
    tasks, parts_of = set(), defaultdict[str, list[Part]](list)
    for part in options.parts:
        its_task, format_name = recognise(Tree(options.root, [part]), task, part.format or options.format, options)
        tasks.add(its_task)
        parts_of[format_name].append(part)
    if len(tasks) > 1:
        raise InputError(f"The splits' labels are for different tasks: {some(sorted(tasks))}.")
    return tasks.pop(), {format_name: Tree(options.root, parts) for format_name, parts in parts_of.items()}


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
    return replace(reading, entries=[entry._replace(split=listed.get(entry.name)) for entry in reading.entries])


def read_labels(options: DataOptions, task: str | None) -> tuple[str, str, Reading]:
    """The task, the format's name, and what the label files say."""
    task, trees = recognised_trees(options, task)
    options = replace(options, task=task)
    readings = [_with_listed_splits(FORMATS[name].read(tree, task, options), tree) for name, tree in trees.items()]
    if len(readings) == 1:
        return task, next(iter(trees)), readings[0]
    whole = Reading(list(dict.fromkeys(name for reading in readings for name in reading.classes)))
    for reading in readings:
        whole.entries += reading.with_classes(whole.classes).entries
        whole.problems += reading.problems
        whole.notes += reading.notes
        whole.settled |= reading.settled
        whole.unlabelled_splits |= reading.unlabelled_splits
    return task, "+".join(trees), whole
