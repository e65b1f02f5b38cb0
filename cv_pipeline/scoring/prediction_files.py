"""Reading predictions made by any tool: `predictions.jsonl`, or COCO results."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from cv_pipeline.data.tree import stem
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring.evaluation import Predict
from cv_pipeline.targets import Boxes, Mask, Target
from cv_pipeline.targets.base import ClassIndex


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place} lacks {error}. See docs/evaluation.md for the format.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from None


class _ImageNames:
    """Finds the image that a path ending names."""

    def __init__(self, dataset: Dataset) -> None:
        self.root = dataset.root.as_posix()
        self.by_stem: dict[str, list[Sample]] = defaultdict(list)
        for sample in dataset.samples:
            self.by_stem[stem(sample.name)].append(sample)

    def find(self, written: str) -> Sample | None:
        path = posixpath.normpath(written.replace("\\", "/"))
        candidates = self.by_stem.get(stem(path), [])
        found = [one for one in candidates if one.name == path] or [
            one for one in candidates if f"{self.root}/{one.name}".endswith("/" + path.lstrip("/"))
        ]
        if not found and (path.startswith(("/", "../")) or PureWindowsPath(path).drive):
            # Written where the data set lay elsewhere.
            found = sorted((one for one in candidates if path.endswith("/" + one.name)), key=lambda one: len(one.name))[
                -1:
            ]
        if len(found) > 1:
            raise ValueError(f"{written} could be {some(one.name for one in found)}. Give paths from data.root down")
        return found[0] if found else None


def _from_lines(path: Path, text: str, dataset: Dataset, split: str) -> Predict:
    samples, names, index_of = dataset.splits[split], _ImageNames(dataset), ClassIndex(dataset.classes)
    # Kept as text, which takes far less memory than parsed boxes or decoded masks.
    lines: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        record = parse_json(line, place := f"{path}, line {number}")
        with _blaming(place):
            sample = names.find(record["image"])
            if sample and sample.split == split and lines.setdefault(sample.name, (place, line))[0] != place:
                raise ValueError(f"{sample.name} has a prediction already. Keep one")
    if missing := [sample.name for sample in samples if sample.name not in lines]:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {len(samples):,} images of the {split} split: "
            f"{some(missing, 3)}. Predict them too, or give another split=."
        )

    def predict(images: Iterable[int]) -> Iterator[Target]:
        for sample in (samples[image] for image in images):
            place, line = lines[sample.name]
            with _blaming(place):
                prediction = dataset.kind.from_record(parse_json(line, place), index_of, path.parent)
                if isinstance(prediction, Mask) and prediction.size != sample.header.size:
                    raise ValueError(f"the mask is {prediction.size} but {sample.name} is {sample.header.size}")
            yield prediction

    return predict


def _from_coco_results(path: Path, results: list[Any], dataset: Dataset, split: str) -> Predict:
    if dataset.kind is not Boxes:
        raise InputError(
            f"{path} is a JSON list, as COCO results for boxes are. For {dataset.task}, write one JSON object a line."
        )
    samples = dataset.splits[split]
    ids, names, index_of = dataset.coco_ids(), _ImageNames(dataset), ClassIndex(dataset.classes)
    class_of = {file: {str(key): index_of[name] for name, key in keys.items()} for file, keys in ids.classes.items()}
    samples_of = defaultdict(list)
    for sample in dataset.samples:
        # Tools give an image that has no id its file's stem, or the number in it.
        stems = {stem(sample.name), stem(sample.name).lstrip("0") or "0"}
        for key in {str(ids.images[sample.name][0])} if dataset.ids else stems:
            samples_of[key].append(sample)

    rows = defaultdict(list)
    for number, result in enumerate(results, 1):
        with _blaming(f"{path}, result {number}"):
            image, category = str(result["image_id"]), str(result["category_id"])
            named = samples_of.get(image) or list(filter(None, [names.find(image)]))
            in_split = [sample.name for sample in named if sample.split == split]
            if not named or len(in_split) > 1:
                raise ValueError(f"image_id {image} names {'several images' if named else 'no image'} of the data set")
            for name in in_split:
                classes = class_of[ids.images[name][1]]
                if category not in classes:
                    raise ValueError(f"category_id {category} is unknown; the data set has {some(classes)}")
                x, y, width, height = map(float, result["bbox"])
                rows[name].append(((x, y, x + width, y + height), classes[category], float(result["score"])))
    if results and not rows:
        raise InputError(f"None of the results in {path} is for an image of the {split} split. Give another split=.")

    def predict(images: Iterable[int]) -> Iterator[Target]:
        for sample in (samples[image] for image in images):
            with _blaming(f"{path}, for {sample.name}"):
                prediction = Boxes.predicted(*(list(zip(*rows[sample.name], strict=True)) or ([], [], [])))
            yield prediction

    return predict


def read_predictions(path: Path, dataset: Dataset, split: str) -> Predict:
    text = read_text(path)
    if text.lstrip().startswith("["):
        return _from_coco_results(path, parse_json(text, path), dataset, split)
    return _from_lines(path, text, dataset, split)
