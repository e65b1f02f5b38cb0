"""Reading predictions made by any tool: `predictions.jsonl`, or COCO results."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats
from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.formats.names import PathEndings, stem
from cv_pipeline.errors import InputError, some
from cv_pipeline.files import parse_json, read_text
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring.gathering import Predict
from cv_pipeline.targets import Anomaly, Instances, Label, Mask, Target
from cv_pipeline.targets.base import ClassIndex, RecordContext, read_verdict
from cv_pipeline.targets.object_masks import ObjectMasks

_MOST_FRACTION, _MOST_OUTSIDE, _LEAST_CUT = 2, 0.2, 0.02
_TASK_OF_KEY = {
    "boxes": "detection",
    "heat_map": "anomaly",
    "mask": "segmentation",
    "values": "regression",
    "labels": "multilabel",
    "label": "classification",
    "score": "anomaly",
}


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place} lacks {error}. See docs/evaluation.md for the format.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from None


def _context(path: Path, dataset: Dataset) -> RecordContext:
    return RecordContext(ClassIndex(dataset.classes), path.parent, dataset.fields, dataset.skeleton.names)


def _of_its_size(prediction: Target, sample: Sample) -> Target:
    if isinstance(prediction, Anomaly):
        return prediction.enlarged(sample.header.size)
    masks = prediction.field_of(ObjectMasks) if isinstance(prediction, Instances) else prediction
    if isinstance(masks, Mask | ObjectMasks) and masks.size not in (None, sample.header.size):
        raise ValueError(f"the mask is {masks.size} but {sample.name} is {sample.header.size}")
    return prediction


def _labelled(record: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Between a good class and a bad one, a verdict is a label."""
    if dataset.kind is not Label or len(dataset.classes) != 2 or dataset.good is None:
        return record
    if "label" in record or "verdict" not in record:
        return record
    (score, fails), good, bad = read_verdict(record), dataset.classes[dataset.good], dataset.classes[1 - dataset.good]
    return {"label": bad if fails else good, "scores": {bad: score, good: 1 - score}}


def _lines_by_image(
    path: Path, text: str, dataset: Dataset, split: str, samples: Sequence[Sample]
) -> dict[str, tuple[str, str]]:
    """Each with its place in the file."""
    names, wanted = PathEndings(dataset.root, (one.name for one in dataset.everything)), {one.name for one in samples}
    # Kept as text, which takes far less memory than parsed boxes or decoded masks.
    lines: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        record = parse_json(line, place := f"{path}, line {number}")
        with _blaming(place):
            name = names.find(record["image"], place)
            if name and name in wanted and lines.setdefault(name, (place, line))[0] != place:
                raise ValueError(f"{name} has a prediction already. Keep one")
    if missing := [sample.name for sample in samples if sample.name not in lines]:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {len(samples):,} images of the {split} split: "
            f"{some(missing, 3)}. Predict them too, or give another split=."
        )
    return lines


class PredictionLines:
    """The `Predict` of a file with one JSON object a line."""

    def __init__(self, path: Path, text: str, dataset: Dataset, split: str, samples: Sequence[Sample]) -> None:
        lines = _lines_by_image(path, text, dataset, split, samples)
        self.dataset, self.samples, self.context = dataset, samples, _context(path, dataset)
        self.lines = [lines[sample.name] for sample in samples]
        # A class may be called so too, and has a number.
        self.has_verdicts = dataset.kind is Anomaly or bool(re.search(r'"verdict"\s*:\s*[^\s\d]', text))

    def __call__(self, images: Iterable[int]) -> Iterator[Target]:
        for image in images:
            place, line = self.lines[image]
            with _blaming(place):
                record = _labelled(parse_json(line, place), self.dataset)
                prediction = _of_its_size(self.dataset.kind.from_record(record, self.context), self.samples[image])
            yield prediction

    def verdicts(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Each image's defect score, and whether it fails."""
        verdicts = []
        for place, line in self.lines:
            with _blaming(place):
                if "verdict" not in (record := parse_json(line, place)) and self.dataset.kind is not Anomaly:
                    raise ValueError("it has no verdict, where other lines have one")
                verdicts.append(read_verdict(record))
        scores, fails = zip(*verdicts, strict=True)
        return np.array(scores), np.array(fails)


def _from_coco_results(
    path: Path, results: list[Any], dataset: Dataset, split: str, samples: Sequence[Sample]
) -> Predict:
    if dataset.kind is not Instances:
        raise InputError(
            f"{path} is a JSON list, as COCO results for boxes are. For {dataset.task}, write one JSON object a line."
        )
    ids, index_of, wanted = dataset.coco_ids(), ClassIndex(dataset.classes), {one.name for one in samples}
    names = PathEndings(dataset.root, (one.name for one in dataset.everything))
    class_of = {file: {str(key): index_of[name] for name, key in keys.items()} for file, keys in ids.classes.items()}
    names_of = defaultdict(list)
    for sample in dataset.everything:
        # Tools give an image that has no id its file's stem, or the number in it.
        stems = {stem(sample.name), stem(sample.name).lstrip("0") or "0"}
        for key in {str(ids.images[sample.name][0])} if dataset.ids else stems:
            names_of[key].append(sample.name)

    rows, context = defaultdict(list), _context(path, dataset)
    for number, result in enumerate(results, 1):
        with _blaming(f"{path}, result {number}"):
            image, category = str(result["image_id"]), str(result["category_id"])
            named = names_of.get(image) or list(filter(None, [names.find(image, path)]))
            in_split = [name for name in named if name in wanted]
            if not named or len(in_split) > 1:
                raise ValueError(f"image_id {image} names {'several images' if named else 'no image'} of the data set")
            for name in in_split:
                classes = class_of[ids.images[name][1]]
                if category not in classes:
                    raise ValueError(f"category_id {category} is unknown; the data set has {some(classes)}")
                box = None
                if result.get("bbox") or not TASKS[dataset.task].fields:
                    x, y, width, height = map(float, result["bbox"])
                    box = x, y, x + width, y + height
                rows[name].append((result | {"score": float(result["score"])}, box, classes[category]))
    if results and not rows:
        raise InputError(f"None of the results in {path} is for an image of the {split} split. Give another split=.")

    def predict(images: Iterable[int]) -> Iterator[Target]:
        for sample in (samples[image] for image in images):
            with _blaming(f"{path}, for {sample.name}"):
                objects, boxes, labels = list(zip(*rows[sample.name], strict=True)) or [()] * 3
                prediction = _of_its_size(Instances.from_json(objects, boxes, labels, context), sample)
            yield prediction

    return predict


def box_notes(path: Path, predictions: Iterable[Target], samples: Sequence[Sample]) -> list[str]:
    """What in a file's boxes would make its scores mislead."""
    found = [(one, sample) for one, sample in zip(predictions, samples, strict=True) if isinstance(one, Instances)]
    if not sum(len(boxes) for boxes, _ in found):
        return []
    every = Instances.concatenate([replace(boxes, fields={}) for boxes, _ in found])
    sizes = np.repeat([sample.header.size for _, sample in found], [len(boxes) for boxes, _ in found], axis=0)
    if every.xyxy.max() <= _MOST_FRACTION and sizes.min() > 2 * _MOST_FRACTION:
        raise InputError(
            f"No coordinate in {path} is over {every.xyxy.max():.2f}, so its boxes seem to be fractions of the image. "
            "Give them in pixels of the original."
        )
    notes = []
    if (outside := (every.xyxy[:, 2:] > 1.1 * sizes).any(1).mean()) > _MOST_OUTSIDE:
        notes.append(
            f"{outside:.0%} of the boxes in {path.name} reach well beyond their image. They must be in pixels of the "
            "original: [x0, y0, x1, y1] in lines of JSON, and [x, y, width, height] in COCO results."
        )
    assert every.scores is not None
    if _LEAST_CUT <= (lowest := every.scores.min()) < every.scores.max():
        notes.append(
            f"No box in {path.name} scores under {lowest:.2f}, so it seems to be cut at a threshold, and its mAP may "
            "be too low. For the model's own, predict with threshold=0.001, or evaluate with weights=."
        )
    return notes


def task_of(path: Path) -> str | None:
    """The task that a file's first prediction is for, if its keys tell."""
    text = read_text(path).lstrip()
    first = text.partition("\n")[0]
    if first.startswith("[") or '"boxes"' in first:
        return next(
            (
                task
                for task, one in TASKS.items()
                if any(re.search(rf'"{key}"\s*:\s*(\{{|\[\s*[-\d[])', text) for key in one.fields)
            ),
            "detection",
        )
    record = parse_json(first, f"{path}, its first line") if first else None
    return next((task for key, task in _TASK_OF_KEY.items() if isinstance(record, dict) and key in record), None)


def read_predictions(path: Path, dataset: Dataset, split: str, samples: Sequence[Sample]) -> Predict:
    text = read_text(path)
    if text.lstrip().startswith("["):
        return _from_coco_results(path, parse_json(text, path), dataset, split, samples)
    return PredictionLines(path, text, dataset, split, samples)
