"""Folders of good and bad parts, with or without masks of the defects: MVTec's layout, VisA's, or only good images."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from cv_pipeline.arrays import Integers
from cv_pipeline.data.formats import mask_pairs
from cv_pipeline.data.formats.class_levels import Place
from cv_pipeline.data.formats.common import orphan
from cv_pipeline.data.formats.folders import photos, places_of
from cv_pipeline.data.formats.good_class import BAD_NAME, NONE_GOOD, named_good
from cv_pipeline.data.formats.mask_coding import MaskCoding, codes
from cv_pipeline.data.formats.mask_values import Survey, survey_all
from cv_pipeline.data.formats.masks import mask_entries
from cv_pipeline.data.formats.names import split_named, stem
from cv_pipeline.data.formats.spreadsheets import read_table
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.images import Header
from cv_pipeline.records import Entry, Problem, Reading
from cv_pipeline.targets import Label, Mask
from cv_pipeline.targets.anomaly import CLASSES
from cv_pipeline.targets.base import Complain

_MOST_NUMBERED = 64
"""More levels than this in the masks are soft edges, and no numbers of defects."""
_VISA_SPLITS, _VISA_KINDS = "split_csv/1cls.csv", "image_anno.csv"


@dataclass(frozen=True, eq=False)
class FolderLabel(Label):
    """An image's folder, with what else is known of its defects."""

    mask: Mask | None = None
    kinds: tuple[str, ...] = ()

    def renumbered(self, new_index: Integers, num_classes: int) -> "FolderLabel":
        return replace(self, index=int(new_index[self.index]))

    def fitted(self, header: Header, complain: Complain) -> "FolderLabel | None":  # type: ignore[override]
        mask = self.mask and self.mask.fitted(header, complain)
        return None if self.mask and mask is None else replace(self, mask=mask)


def _good_depth(tree: Tree, options: DataOptions) -> int | None:
    """How deep in the class folders a name says that they hold good parts."""
    paths = {path for _, path in places_of(tree, photos(tree, options)).values()}
    levels = [{path[depth] for path in paths if len(path) > depth} for depth in range(max(map(len, paths), default=0))]
    given = (depth for depth, names in enumerate(levels) if options.good in names)
    return next(given, next((depth for depth, names in enumerate(levels) if named_good(names)), None))


def names_good_folder(tree: Tree, options: DataOptions) -> bool:
    return _good_depth(tree, options) is not None


def tasks(tree: Tree, options: DataOptions) -> list[str]:
    return ["anomaly"] * (options.task == "anomaly")


def _two_valued(surveys: dict[str, Survey]) -> MaskCoding:
    """All but black is a defect, or where the edges are soft, the brighter half."""
    by_colour = any(found.values is None for found in surveys.values())
    present = sorted({code for found in surveys.values() for code in codes(found, by_colour)})
    levels = [max(code.to_bytes(3)) if by_colour else code for code in present]
    is_soft = len(present) > _MOST_NUMBERED or any(found.lossy for found in surveys.values())
    marked = (int(level > is_soft * max(levels) / 2) for level in levels)
    return MaskCoding(list(CLASSES), by_colour, dict(zip(present, marked, strict=True)))


def _masks(tree: Tree, options: DataOptions, problems: list[Problem]) -> dict[str, Entry]:
    if not mask_pairs.has_masks(tree):
        return {}
    image_of = mask_pairs.find_pairs(tree).image_of
    tree.claim(image_of)
    problems += [orphan(mask, stem(mask)) for mask, image in image_of.items() if image is None]
    pairs = {mask: image for mask, image in image_of.items() if image}
    surveys = survey_all(tree.root, list(pairs), options.cache_dir, problems)
    return {entry.name: entry for entry in mask_entries(tree, pairs, surveys, _two_valued(surveys))} if surveys else {}


def _visa_column(tree: Tree, file: Path, header: str) -> dict[str, str]:
    """By image. Its paths start at the folder of all the products, and the root may be one of them."""
    table = read_table(file) if file.is_file() else None
    image, wanted = (table and table.column([name]) for name in ("image", header))
    if table is None or not isinstance(image, int) or not isinstance(wanted, int):
        return {}
    return {cells[image].removeprefix(f"{tree.root.resolve().name}/"): cells[wanted] for _, cells in table.rows()}


def _visa_tables(tree: Tree) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's kinds of defect, and its split."""
    tables = [name for name in tree.with_suffix(".csv") if name.endswith(_VISA_KINDS)]
    tree.claim([*tables, *(name for name in tree.with_suffix(".csv") if "split_csv/" in name)])
    kinds = {image: text for name in tables for image, text in _visa_column(tree, tree.root / name, "label").items()}
    homes = (tree.root, tree.root.resolve().parent) if tables else ()
    return kinds, next(filter(None, (_visa_column(tree, home / _VISA_SPLITS, "split") for home in homes)), {})


def _taken_for_good(places: Collection[Place], classes: list[str]) -> set[str | None]:
    """The splits whose images need no class folder: those to learn from, and what has only rejects beside it."""
    loose, labelled = ({split for split, path in places if bool(path) == side} for side in (False, True))
    is_beside_rejects = all(map(BAD_NAME.fullmatch, classes))
    return {split for split in loose if (split in {"train", "val"} - labelled if split else is_beside_rejects)}


def read(tree: Tree, task: str, options: DataOptions) -> Reading:
    images, depth, reading = photos(tree, options), _good_depth(tree, options) or 0, Reading([])
    places, masks = places_of(tree, images), _masks(tree, options, reading.problems)
    kinds, splits = _visa_tables(tree)
    class_of = {path: path[min(depth, len(path) - 1)] for _, path in places.values() if path}
    reading.classes = sorted(set(class_of.values()))
    if unnamed := _taken_for_good(places.values(), reading.classes):
        name = options.good if options.good in reading.classes else next(iter(named_good(reading.classes)), CLASSES[0])
        name = CLASSES[1] if options.good == NONE_GOOD else name
        reading.classes, class_of[()] = sorted({*reading.classes, name}), name
        reading.notes.append(f"the images that lie in no class folder are taken for {name}")
    used = unnamed | {split for split, path in places.values() if path}
    reading.unlabelled_splits = {split for split, _ in places.values() if split and split not in used}
    for image in images:
        split, path = places[image.rpartition("/")[0]]
        if path or split in unnamed:
            entry, told = masks.get(image), tuple(filter(None, map(str.strip, kinds.get(image, "").split(","))))
            mask = entry.target if entry and isinstance(entry.target, Mask) else None
            label = FolderLabel(reading.classes.index(class_of[path]), None, mask, told)
            reading.entries.append(
                Entry(image, label, split or split_named(splits.get(image, "")), entry and entry.label_file)
            )
        elif split not in reading.unlabelled_splits:
            reading.problems.append(
                Problem("missing_label", image, "is in no class folder, and is left out", loses_image=True)
            )
    reading.notes += [f"the splits are from {_VISA_SPLITS}"] * bool(splits)
    return reading
