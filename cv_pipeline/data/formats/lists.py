"""Lists of `path class`, as ImageNet, Caffe and MMPretrain have them. A class is a number or a word."""

import re

from cv_pipeline.data.formats.class_file import listed_names
from cv_pipeline.data.formats.common import shared_text_files
from cv_pipeline.data.formats.names import split_in_words, stem, suffix
from cv_pipeline.data.formats.sheets import Sheet, read_sheets, tasks_of
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError
from cv_pipeline.files import read_text
from cv_pipeline.images import IMAGE_SUFFIXES
from cv_pipeline.records import Reading

_NAME_FILES = ("synsets.txt", "synset_words.txt", "classes.txt", "class_names.txt", "labels.txt", "label_list.txt")
_ENDINGS = "|".join(sorted(ending[1:] for ending in IMAGE_SUFFIXES))
_ROW = re.compile(rf'"?(.+?\.(?:{_ENDINGS})|[^\s,;"]+(?!.*\.(?:{_ENDINGS})\b))"?(?:[\s,;]+(.*))?', re.IGNORECASE)
# Tiny ImageNet follows its class with a box.
_WORD = re.compile(r"([^\W\d_][^\t,;]*?)(?:(?:\t\d+){4})?")
_NUMBERS = re.compile(r"\d+(?:[\s,]+\d+)*")
_NAMED_FOR_LABELS = re.compile("label|anno|class|list|truth", re.IGNORECASE)
_NO_CLASSES = re.compile(
    "^is_|partition|^(train_test_)?splits?$|folds?$|licen[cs]e|credit|author|caption|md5|sha\\d", re.IGNORECASE
)
_PROBES = 20


def _row(line: str) -> tuple[str, list[str]] | None:
    """A line's path and classes."""
    if not (row := _ROW.fullmatch(line.strip())):
        return None
    if not row[2] or _NUMBERS.fullmatch(row[2]):
        return row[1], [str(int(number)) for number in re.findall(r"\d{1,9}", row[2] or "")]
    word = _WORD.fullmatch(row[2])
    if word is None or suffix(word[1]) in IMAGE_SUFFIXES:
        return None
    # After a space, further words may be further classes.
    return None if " " in word[1] and not re.search("[\t,;]", line) else (row[1], [word[1]])


def _is_named(tree: Tree, name: str) -> bool:
    """For a split or for labels. Any other file may as well list photographers, patients or things to do."""
    return bool(split_in_words(stem(name)) or name in tree.given_labels or _NAMED_FOR_LABELS.search(stem(name)))


def _is_list(tree: Tree, name: str, start: str) -> bool:
    lines = [line for line in start.splitlines() if line.strip()]
    rows = [row for line in lines[: max(1, len(lines) - 1)][:_PROBES] if (row := _row(line)) and row[1]]
    if "imagesets" in name.lower() or 2 * len(rows) <= min(len(lines) - 1, _PROBES):
        return False
    # Without extensions, only the file's name tells that `0 cat` is about an image called 0.
    is_named = _is_named(tree, name)
    is_plain = any(suffix(path) in IMAGE_SUFFIXES for path, _ in rows)
    if _NO_CLASSES.search(stem(name)) or not (is_plain or (is_named and name not in tree.named(*_NAME_FILES))):
        return False
    return any(tree.images_named(path) for path, _ in rows)


def _sheets_of(tree: Tree, name: str) -> list[Sheet] | None:
    """None where the lines turn out to hold something else, such as several columns or boxes."""
    split, sheets = tree.given_splits.get(name) or split_in_words(stem(name)) or tree.split_of(name), list[Sheet]()
    if "trainval" in stem(name).replace("_", ""):
        split = "train"
    for number, line in enumerate(read_text(tree.root / name).splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        if (row := _row(line)) is None:
            if not (_is_named(tree, name) and any(tag.isdecimal() for sheet in sheets[:1] for tag in sheet.tags)):
                return None
            raise InputError(f"{tree.root / name}, line {number}: expected an image's path and its class.")
        if sheets or suffix(row[0]) in IMAGE_SUFFIXES or tree.images_named(row[0]):
            sheets.append(Sheet([row[0]], name, split, None, tags=row[1]))
    counts = {len(sheet.tags) for sheet in sheets}
    are_boxes = any(all(count % step == 0 for count in counts) for step in (4, 5))
    repeats = any(len(set(sheet.tags)) < len(sheet.tags) for sheet in sheets)
    return None if are_boxes or repeats or (len(counts) == 1 and counts.pop() > 1) else sheets


def _sheets(tree: Tree) -> dict[str, list[Sheet]]:
    def read_all() -> dict[str, list[Sheet]]:
        names = [name for name, start in shared_text_files(tree).items() if _is_list(tree, name, start)]
        found = {name: sheets for name in names if (sheets := _sheets_of(tree, name))}
        if sum(len(found[name]) for name in found if not _is_named(tree, name)) <= len(tree.images) / 2:
            found = {name: sheets for name, sheets in found.items() if _is_named(tree, name)}
        tree.claim(found)
        # A list of all the images, or of two splits together, repeats the splits' own lists.
        own = {name: sheets for name, sheets in found.items() if sheets[0].split and "trainval" not in stem(name)}
        listed = {sheet.written[0] for sheets in own.values() for sheet in sheets}
        return {name: own.get(name) or [one for one in found[name] if one.written[0] not in listed] for name in found}

    return tree.once("lists", read_all)


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    return tasks_of([sheet for sheets in _sheets(tree).values() for sheet in sheets], options)


def _names(tree: Tree, numbers: set[str], options: DataOptions) -> tuple[str, dict[str, str]]:
    """Where the names come from, and each number's. Without names, the numbers stay."""
    file = next((name for name in tree.named(*_NAME_FILES) if name not in _sheets(tree)), None)
    if not all(map(str.isdecimal, numbers)) or not (options.classes or file):
        return "", {}
    origin, names = ("data.classes", options.classes) if options.classes else (str(file), None)
    names = names or listed_names(tree.root / origin)
    numbered = [re.fullmatch(r"(\d+)[\s,:]+(.+)", name) for name in names]
    if all(numbered) and not options.classes:
        name_of = {str(int(match[1])): match[2] for match in numbered if match}
    else:
        from_one = "0" not in numbers and str(len(names)) in numbers
        if not from_one and "0" not in numbers and max(map(int, numbers), default=0) < len(names):
            raise InputError(
                f"The lists under {tree.root} could count the classes of {origin} from 0 or from 1. "
                "Start each line of the names file with its number."
            )
        # In ImageNet's own file, words follow the id that its folders are called by.
        name_of = {str(i): re.sub(r"^(n\d{8}) .*", r"\1", name) for i, name in enumerate(names, from_one)}
    if unknown := sorted(numbers - name_of.keys(), key=int):
        raise InputError(
            f"The lists under {tree.root} use the class {unknown[0]}, which {origin} does not name. Add it."
        )
    return origin, name_of


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    sheets = [sheet for sheets in _sheets(tree).values() for sheet in sheets]
    origin, name_of = _names(tree, {tag for sheet in sheets for tag in sheet.tags}, options)
    named = [sheet._replace(tags=[name_of.get(tag, tag) for tag in sheet.tags]) for sheet in sheets]
    reading = read_sheets(tree, named, task)
    reading.is_guess = not any(_is_named(tree, name) for name in _sheets(tree))
    reading.notes += [f"the class names are from {origin}"] * bool(origin)
    return reading
