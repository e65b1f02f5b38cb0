"""`coco_results.json`, and the ids that it uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cv_pipeline.errors import InputError, some
from cv_pipeline.files import json_list
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.frames import ImageFile
from cv_pipeline.inference.writers import NamedResult, Writer
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Instances
from cv_pipeline.targets.keypoints import Keypoints

CocoIds = Callable[[str], tuple[int | str, Mapping[str, int | str]]]
"""From an image's name to its id, and the id of each class."""


def ids_of_model(card: ModelCard) -> CocoIds:
    if unnumbered := [name for name in card.classes if name not in card.category_ids]:
        raise InputError(
            f"The model has no category id for {some(unnumbered)}. Add data.root=DIR, or use save.csv=true."
        )
    return lambda name: (name, card.category_ids)


def ids_of_dataset(dataset: Dataset, card: ModelCard, files: Sequence[ImageFile]) -> CocoIds:
    ids = dataset.coco_ids()
    known = {(dataset.root / name).resolve(): listing for name, listing in ids.images.items()}
    if unknown := [file.name for file in files if file.path.resolve() not in known]:
        raise InputError(
            f"{dataset.root} has no id for {some(unknown, 3)}. Predict only its own images with save.coco=true."
        )
    listings = {file.name: known[file.path.resolve()] for file in files}
    if len({image_id for image_id, _ in listings.values()}) < len(listings):
        raise InputError(
            "These images' ids repeat from split to split. Predict one split at a time with save.coco=true."
        )
    for label_file in {label_file for _, label_file in listings.values()}:
        if lacking := [name for name in card.classes if name not in ids.classes.get(label_file, {})]:
            raise InputError(
                f"{dataset.root / label_file} has no category for the model's {some(lacking)}. "
                "Use save.csv=true instead."
            )
    return lambda name: (listings[name][0], ids.classes[listings[name][1]])


@contextmanager
def coco_writer(folder: Path, card: ModelCard, ids: CocoIds, points: Sequence[str]) -> Iterator[Writer]:
    """COCO's keypoints have no names, so they come in the order of the data set's `points`, if it has any."""
    with (folder / "coco_results.json").open("w", encoding="utf-8") as file, json_list(file) as add:

        def write(result: NamedResult) -> None:
            found, (image_id, category_ids) = result.prediction, ids(result.name)
            assert isinstance(found, Instances)
            found = found.with_fields(lambda one: one.named(points) if points and isinstance(one, Keypoints) else one)
            records = found.to_record(card.classes, for_coco=True)["boxes"]
            for bbox, record in zip(found.xywh.round(2).tolist(), records, strict=True):
                entry = {"image_id": image_id, "category_id": category_ids[record.pop("label")], "bbox": bbox}
                del record["box"]
                add(entry | record)

        yield write
