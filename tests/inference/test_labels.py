"""Each format of `save.labels`, read back by our own readers."""

from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.options import Part
from cv_pipeline.inference.labels import FORMATS, labels_writer
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.writers import NamedResult
from cv_pipeline.ops import run_lengths
from cv_pipeline.ops.boxes import around
from cv_pipeline.ops.rotated_boxes import iou
from cv_pipeline.targets import Decoding, Instances, Label, Mask, Tags
from cv_pipeline.targets.fields import Corners
from cv_pipeline.targets.keypoints import Keypoints, Skeleton
from cv_pipeline.targets.object_masks import ObjectMasks
from tests.helpers import exif, read, released_model, save, scenes

CLASSES, POINTS, SIZE = ["007", "<b> & é", "no"], ("left_eye", "tip", "right_eye"), (200, 120)
NAMES = ["a.jpg", "one/a b+#%.png", "two/a b+#%.png", "é.jpg"]
PAIRS = [
    (task, name)
    for task in TASKS
    for name in FORMATS
    if task not in ("regression", "anomaly") and (name != "yolo" or TASKS[task].kind is Instances)
]


def blotches(rng):
    """With holes, islands and pixels that touch at a corner."""
    return (rng.random((12, 20)) > 0.6).repeat(3, 0).repeat(4, 1)


def prediction(task, rng, count):
    if task == "classification":
        return Label(count % 3)
    if task == "multilabel":
        return Tags(np.arange(3) < count)
    if task == "segmentation":
        return Mask.of(rng.integers(3, size=(6, 10), dtype=np.uint8).repeat(20, 0).repeat(20, 1))
    start = rng.uniform(20, 60, (count, 2)).round(2)
    found = Instances.predicted(
        np.hstack([start, start + rng.integers(8, 30, (count, 2))]), range(count), [0.9] * count
    )
    if task == "instance_segmentation":
        masks = ObjectMasks.exact([run_lengths.encode(blotches(rng), *map(int, one), SIZE) for one in start], SIZE)
        return replace(found, xyxy=masks.boxes()).with_more({"segmentation": masks})
    if task == "rotated_detection":
        turns = np.exp(1j * rng.uniform(0, 7, (count, 1))) * [-15 - 5j, 15 - 5j, 15 + 5j, -15 + 5j]
        corners = (np.stack([turns.real, turns.imag], 2) + start[:, None]).round(2)
        return replace(found, xyxy=around(corners)).with_more({"corners": Corners(corners)})
    points = np.dstack(
        [start[:, None] + rng.integers(8, size=(count, 3, 2)), np.roll([[0.9, 0.1, 0.8]] * 3, count, 1)[:count]]
    )
    return found.with_more({"keypoints": Keypoints(points, Skeleton(POINTS))}) if task == "keypoints" else found


def assert_same_objects(ours, theirs):
    assert np.allclose(ours.xyxy, theirs.xyxy, atol=0.03)
    if masks := ours.field_of(ObjectMasks):
        assert masks.to_columns("") == theirs.field_of(ObjectMasks).to_columns("")
    if corners := ours.field_of(Corners):
        assert (iou(corners.values, theirs.field_of(Corners).values) > 0.995).all()
    if points := ours.field_of(Keypoints):
        values = theirs.field_of(Keypoints).named(POINTS).values
        assert np.array_equal(is_seen := values[..., 2] > 0, points.values[..., 2] > 0.5)
        assert np.allclose(values[is_seen][:, :2], points.values[is_seen][:, :2], atol=0.01)


@pytest.mark.parametrize(("task", "name"), PAIRS)
def test_labels_read_back_the_same(tmp_path, task, name):
    decoding = Decoding(fields=TASKS[task].fields, points=POINTS * (task == "keypoints"))
    card = replace(read_card(released_model("detection")), task=task, classes=CLASSES, decoding=decoding)
    rng, root = np.random.default_rng(0), tmp_path / "photos"
    written = {image: prediction(task, rng, count) for count, image in enumerate(NAMES)}
    with labels_writer(name, tmp_path, card, root) as write:
        for image, found in written.items():
            save(root / image, size=SIZE[::-1], exif=exif(6))
            write(NamedResult(image, image, found, None, None, SIZE))
    dataset = read(root, parts=(Part(None, root, tmp_path / "labels", None),))
    assert (dataset.task, dataset.format, dataset.problems) == (task, name, []) and len(dataset.samples) == len(NAMES)
    new_index = np.array([CLASSES.index(one) if one in CLASSES else -1 for one in dataset.classes])
    for sample in dataset.samples:
        ours, theirs = written[sample.name], sample.target.renumbered(new_index, 3)
        assert ours.counts() == theirs.counts()
        if isinstance(ours, Instances):
            assert_same_objects(ours, theirs)
        assert not isinstance(ours, Mask) or np.array_equal(ours.pixels(), theirs.pixels())
    if name == "coco" and task in ("instance_segmentation", "segmentation"):
        coco = COCO(tmp_path / "labels/annotations.json")
        assert (
            [coco.annToMask(one).sum() for one in coco.anns.values()]
            == [one["area"] for one in coco.anns.values()]
            != []
        )


def test_predict_writes_them_away_from_the_images_or_refuses_before_any_work(run, refused, tmp_path):
    files = [save(tmp_path / f"{number}.png", one) for number, one in enumerate(scenes(12))]
    detector, source = f"weights={released_model('detection')}", f"source={tmp_path}"
    outcome = run("predict", detector, source, "save.labels=labelme")
    splits = run("inspect", f"data.root={tmp_path}", f"data.labels={outcome.folder / 'labels'}").json("dataset.json")[
        "splits"
    ]
    assert sum(sum(one["labels"].values()) for one in splits.values()) == sum(
        len(line["boxes"]) for line in outcome.lines()
    )
    assert sorted(tmp_path.iterdir()) == sorted(files)
    assert "for objects" in refused("predict", f"weights={released_model('segmentation')}", source, "save.labels=yolo")
    assert "save.csv" in refused("predict", f"weights={released_model('regression')}", source, "save.labels=coco")
    save(tmp_path / "0.jpg")
    outcome = run("predict", detector, source, "save.labels=yolo", status=2)
    assert "0.jpg, 0.png would share" in outcome.err and not outcome.folder.exists()
