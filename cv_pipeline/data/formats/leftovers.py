"""The files that no reader explains. One that looks like labels or like images means that the reading may be wrong."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cv_pipeline.data.formats.names import folders, stem, suffix
from cv_pipeline.data.formats.tree import Tree
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import read_start
from cv_pipeline.images import IMAGE_SUFFIXES
from cv_pipeline.records import Problem, Reading

_TEXT = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".geojson", ".pts", ".lst")
_BINARY = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet (save it as CSV)"),
    **dict.fromkeys((".npy", ".npz", ".pkl", ".h5", ".hdf5"), "arrays of labels"),
    **dict.fromkeys((".tfrecord", ".record"), "TensorFlow records"),
    ".mat": "MATLAB labels",
    ".parquet": "a table",
}
_UNREAD_IMAGES = (
    *(".dcm", ".dicom", ".nii", ".mha", ".nrrd", ".svs", ".ndpi", ".czi", ".nd2", ".fits", ".jp2", ".j2k", ".jxl"),
    *(".exr", ".hdr", ".psd", ".tga", ".pbm", ".pnm", ".jpe", ".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf"),
)
_LOOKS = {
    r'"(_via_|shape_attributes)': "a VGG Image Annotator export (export it as COCO)",
    r'"(geometryType|classTitle)"': "a Supervisely export (export it as COCO)",
    r'"coordinates"\s*:\s*\{': "Create ML's boxes (export them as COCO)",
    r'"FeatureCollection"': "GeoJSON",
    r'"box2d"': "BDD100K's labels",
    r"(?m)^\w+( -?[\d.]+){14}": "KITTI's boxes",
    r'(?i)box|xmin|"x"|polygon|points|segment': "boxes or outlines",
}
_NAMED_FOR_LABELS = re.compile(r"label|annot|truth|bbox|target|(^|[\W_])gt($|[\W_])", re.IGNORECASE)
_NO_LABELS = re.compile(
    r"licen[cs]e|readme|credit|attribution|source|copyright|checksum|md5|sha\d|submission|caption|prediction|encoder"
    r"|(^|[\W_])(log|urls?|exif)($|[\W_])|^n\d{8}_boxes",
    re.IGNORECASE,
)
_UNLABELLED = re.compile(r"unlabel|unknown|pred|infer|submi|challenge|negative|background|empty", re.IGNORECASE)
_TOKEN = re.compile(r"[^\s,;:\"'<>\[\]{}()=|]+")
_IMAGE_FILE = re.compile("|".join(map(re.escape, sorted(IMAGE_SUFFIXES))), re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]+")
_PROBES, _MOST_SEARCHED, _SEARCHED_BYTES = 5, 300, 2**18
_NOTABLE, _A_FEW = 0.1, 3


class Leftover(NamedTuple):
    file: str
    looks_like: str
    images: set[str]
    """Those that it seems to be about. Empty if that cannot be told."""


def _text(tree: Tree, name: str) -> str:
    return read_start(tree.root / name, _SEARCHED_BYTES)


def _looks_like(text: str) -> str:
    return next((looks for pattern, looks in _LOOKS.items() if re.search(pattern, text)), "labels")


def _image_meant(tree: Tree, token: str, by_number: bool) -> str | None:
    """A short word or number without an extension is too likely a chance match."""
    is_telling = suffix(token) in IMAGE_SUFFIXES or "/" in token or (len(token) > 1 and not token.isalpha())
    if _NUMBER.fullmatch(token) and len(token) < 5:
        is_telling = by_number
    if not is_telling or not (found := tree.images_named(token)):
        return None
    return next((name for name in found[:_MOST_SEARCHED] if token.lstrip("./") in name), found[0])


def _labelled_by(tree: Tree, text: str, is_named: bool) -> set[str]:
    """The images that a text says something about, beyond listing them or repeating what their folders say.

    Less evidence is needed of a file that `is_named` for labels.
    """
    by_number = is_named and not _IMAGE_FILE.search(text)
    said, lines = defaultdict[str, list[str]](list), text.splitlines()
    for number, line in enumerate(lines[: -1 if len(text) > _SEARCHED_BYTES / 2 and len(lines) > 1 else None]):
        # Not a line's own number, nor the parts of a path with spaces.
        tokens = _TOKEN.findall(re.sub(rf"^({number - 1}|{number}|{number + 1})[\s,;]", "", line))
        meant = [_image_meant(tree, token, by_number) for token in tokens]
        image = next(filter(None, meant), next(reversed(said), None))
        for token, one in zip(tokens, meant, strict=True):
            image = one or image
            if image is not None:
                said[image].extend(() if one or suffix(token) in IMAGE_SUFFIXES else [token])
    places = {word for folder in tree.contents for part in folder.split("/") for word in _TOKEN.findall(part)}
    facts = {
        image: tuple(word for word in words if not all(part in places for part in word.split("/")))
        for image, words in said.items()
    }
    by_folder = {(tuple(folders(image)[-1:]), words) for image, words in facts.items()}
    homes, kinds = ({pair[side] for pair in by_folder} for side in (0, 1))
    if len(facts) > len(by_folder) == len(homes) == len(kinds) > 1:
        # A number for each class folder.
        return set()
    # What is said of nearly all alike, such as the keys of JSON, is no label.
    unlike = len(facts) - max(Counter(map(frozenset, facts.values())).values(), default=0)
    has_numbers = 2 * sum(any(map(_NUMBER.fullmatch, words)) for words in facts.values()) > len(facts)
    return set(facts) if unlike > (len(facts) > 9) + 0.02 * len(facts) or (is_named and has_numbers) else set()


def _is_caption(text: str) -> bool:
    words = text.split()
    return not words or (len(words) >= 4 and 5 * sum(not re.match(r"[^\W\d]", word) for word in words) <= len(words))


def label_like(tree: Tree) -> Iterator[Leftover]:
    sidecars, others = defaultdict[str, dict[str, str]](dict), defaultdict[tuple[str, str], list[str]](list)
    for name in tree.with_suffix(*_TEXT, *_BINARY):
        if name in tree.claimed or "ImageSets/" in name or _NO_LABELS.search(its_stem := stem(name)):
            continue
        if images := tree.images_named(its_stem) or tree.images_named(re.sub(r"^gt_|_[a-z]+$", "", its_stem)):
            sidecars[suffix(name)][name] = images[0]
        else:
            others[name.rpartition("/")[0], suffix(name)].append(name)
    for ending, files in sidecars.items():
        probes = list(files)[:: len(files) // _PROBES + 1]
        texts = [] if ending in _BINARY else [_text(tree, name) for name in probes]
        if len(files) > max(1, _NOTABLE * len(tree.images)) and not (texts and all(map(_is_caption, texts))):
            looks = _BINARY.get(ending) or _looks_like("\n".join(texts))
            yield Leftover(f"{probes[0]} and {len(files) - 1:,} more", looks, set(files.values()))
    searched = sorted((name for names in others.values() for name in names[:_PROBES]), key=lambda name: name.count("/"))
    for name in searched[:_MOST_SEARCHED]:
        if looks := _BINARY.get(suffix(name), ""):
            if _NAMED_FOR_LABELS.search(name) or "spreadsheet" in looks:
                yield Leftover(name, looks, set())
        elif images_meant := _labelled_by(tree, text := _text(tree, name), bool(_NAMED_FOR_LABELS.search(stem(name)))):
            yield Leftover(name, _looks_like(text), images_meant)


def unread_images(tree: Tree) -> list[str]:
    """Images of kinds that are not read, unless each lies beside its own conversion."""
    return [name for name in tree.with_suffix(*_UNREAD_IMAGES) if not tree.images_with_stem(stem(name))]


def _strays(tree: Tree, reading: Reading) -> list[str]:
    """The images of folders in which nothing has a label, and whose names do not say why."""

    def kind(name: str) -> str:
        return re.sub(r"\d+", "#", name.rpartition("/")[0])

    lacking = {problem.file for problem in reading.problems if problem.kind == "missing_label"} - tree.claimed
    if len(lacking) < 2:
        return []
    labelled = {kind(entry.name) for entry in reading.entries if entry.name not in lacking}
    return sorted(name for name in lacking if kind(name) not in labelled and not _UNLABELLED.search(kind(name)))


def _findings(tree: Tree, reading: Reading, format_name: str, options: DataOptions) -> Iterator[tuple[str, str]]:
    unread = unread_images(tree)
    if len(unread) > max(1, options.max_lost_share * (len(unread) + len(tree.images))):
        detail = f"is one of {len(unread):,} images of a kind that is not read. Convert them to PNG or TIFF"
        yield unread[0], f"{detail}, or add data.strict=false to leave them out"
    if len(strays := _strays(tree, reading)) > max(1, max(_NOTABLE, options.max_lost_share) * len(tree.images)):
        yield (
            strays[0],
            f"is one of {len(strays):,} images in folders that the reading as {format_name} gives no label. Name the "
            "right ones with data.images= and data.labels=, or add data.strict=false to go on without their labels",
        )
    if options.format:
        return
    tree.claim(entry.label_file for entry in reading.entries if entry.label_file)
    by_folders = {entry.name for entry in reading.entries if entry.label_file is None}
    labelled = {entry.name for entry in reading.entries}
    lacks_many = len(tree.images) - len(labelled) > _NOTABLE * len(tree.images)
    for leftover in label_like(tree):
        # Beside a label file that covers the same images, it is a second opinion and no sign of a wrong reading.
        images = leftover.images - tree.claimed
        if (
            len(images & by_folders) > max(_A_FEW, _NOTABLE * len(by_folders))
            or (lacks_many and images - labelled)
            or (not leftover.images and "folders" in format_name)
        ):
            is_table = suffix(leftover.file) in (".csv", ".tsv", ".jsonl")
            remedy = "Name its columns with data.columns.image= and data.columns.label=" if is_table else "Convert it"
            yield (
                leftover.file,
                f"looks like {leftover.looks_like}, in a form that is not read, so reading the images as "
                f"{format_name} may be wrong. {remedy}, or add data.strict=false to do without it",
            )
        elif leftover.images:
            reading.notes.append(f"{leftover.file} is not used")


def account_for_leftovers(tree: Tree, reading: Reading, format_name: str, options: DataOptions) -> None:
    """An `unexplained` problem stops a run."""
    kind = "unexplained" if options.strict else "unused_file"
    reading.problems += [Problem(kind, *finding) for finding in list(_findings(tree, reading, format_name, options))]
