"""The layouts of public data sets and hubs."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, kinds, noise, read, save, texts_of, write


def lines(*records):
    return "\n".join(map(json.dumps, records))


def encoded(image):
    image.save(content := io.BytesIO(), "PNG")
    return {"bytes": content.getvalue(), "path": None}


def write_parquet(path, records, **features):
    path.parent.mkdir(parents=True, exist_ok=True)
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.Table.from_pylist(records).replace_schema_metadata(described), path)


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


@pytest.mark.parametrize(
    ("key", "values", "task", "expected"),
    [
        ("label", ["cat", "dog"], "classification", ["cat", "dog"]),
        ("labels", [["cat", "it's"], []], "multilabel", ["cat, it's", "nothing"]),
        ("age", [1.5, 3], "regression", ["age 1.5", "age 3"]),
    ],
)
def test_metadata_jsonl_beside_each_splits_images(tmp_path, key, values, task, expected):
    for split, value in zip(("train", "validation"), values, strict=True):
        save(tmp_path / split / "a test.jpg")
        write(tmp_path / split / "metadata.jsonl", lines({"file_name": "a test.jpg", key: value, "text": "A photo"}))
    dataset = read(tmp_path)
    assert (dataset.task, list(texts_of(dataset).values())) == (task, expected)
    assert [sample.split for sample in dataset.samples] == ["train", "val"]


@pytest.mark.parametrize(
    "objects",
    [
        {"bbox": [[5, 6, 25, 20]], "categories": [1]},
        {"bbox": [[5, 6, 30, 26]], "category": ["dog"]},
        [{"bbox": [5, 6, 25, 20], "label": "dog"}],
    ],
)
def test_objects_in_metadata_jsonl(tmp_path, objects):
    for name in "ab":
        save(tmp_path / f"{name}.jpg")
    empty = {"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}}
    write(tmp_path / "metadata.jsonl", lines({"file_name": "a.jpg", "objects": objects}, empty))
    assert boxes_of(read(tmp_path, classes=["cat", "dog"])) == {"a.jpg": [("dog", [5, 6, 30, 26])], "b.jpg": []}


def test_parquet_with_its_images_trains_and_evaluates(tmp_path, run):
    for number, split in enumerate(("train", "validation", "test")):
        labels = [-1] * 6 if split == "test" else [0, 1] * 3
        records = [{"image": encoded(noise(seed=6 * number + i)), "label": label} for i, label in enumerate(labels)]
        write_parquet(tmp_path / f"data/{split}-00000-of-00001.parquet", records, label=class_label("7", "a, b"))
    root, before = f"data.root={tmp_path}", sorted(tmp_path.rglob("*"))
    outcome = run("train", root, "model=light", "model.pretrained=false", "model.width=16", "trainer.max_steps=1")
    described = outcome.json("dataset.json")
    assert (described["format"], list(described["splits"])) == ("parquet", ["train", "val"])
    assert described["splits"]["val"]["labels"] == {"7": 3, "a, b": 3}
    run("evaluate", root, "split=val", f"weights={outcome.folder / 'model.safetensors'}")
    assert sorted(tmp_path.rglob("*")) == before


def test_parquet_with_boxes_masks_or_only_names(tmp_path):
    objects = {"bbox": [[20.0, 2, 3, 4]], "category": [1]}
    feature = {"feature": {"category": class_label("cat", "dog")}, "_type": "Sequence"}
    write_parquet(tmp_path / "a/train.parquet", [{"image": encoded(noise()), "objects": objects}], objects=feature)
    assert list(boxes_of(read(tmp_path / "a")).values()) == [[("dog", [20, 2, 23, 6])]]
    mask = np.tri(30, 40, dtype=np.uint8)
    write_parquet(
        tmp_path / "b/0.parquet", [{"label": encoded(Image.fromarray(mask)), "pixel_values": encoded(noise())}]
    )
    write(tmp_path / "b/id2label.json", {"0": "sky", "1": "hill"})
    dataset = read(tmp_path / "b")
    assert dataset.classes == ["sky", "hill"] and np.array_equal(dataset.samples[0].target.pixels(), mask)
    save(tmp_path / "c/a.jpg")
    write_parquet(tmp_path / "c/metadata.parquet", [{"file_name": "a.jpg", "label": "cat"}])
    assert texts_of(read(tmp_path / "c")) == {"a.jpg": "cat"}
    write(tmp_path / "c/metadata.parquet", "version https://git-lfs")
    with pytest.raises(InputError, match=r"metadata\.parquet as Parquet"):
        read(tmp_path / "c")


@pytest.mark.parametrize("header", ["", "LabelName,DisplayName\n"])
def test_open_images(tmp_path, header):
    save(tmp_path / "validation/data/00ab.jpg")
    write(tmp_path / "class-descriptions-boxable.csv", f'{header}/m/01,"Tin, can"\n/m/02,Dog')
    rows = ["00ab,x,/m/01,1,0.25,0.5,0.1,0.9,0", "00ab,x,/m/02,1,0,1,0,1,1", "absent,x,/m/02,1,0,1,0,1,0"]
    boxes = "\n".join(
        ["sep=,"] * bool(header) + ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf", *rows]
    )
    write(tmp_path / "validation-annotations-bbox.csv", boxes)
    write(
        tmp_path / "validation-imagelabels.csv", "ImageID,Source,LabelName,Confidence\n00ab,x,/m/01,0\n00ab,x,/m/02,1"
    )
    dataset = read(tmp_path)
    assert boxes_of(dataset) == {"validation/data/00ab.jpg": [("Tin, can", [10, 3, 20, 27]), ("Dog", [0, 0, 40, 30])]}
    assert (dataset.samples[0].target.ignored.tolist(), dataset.problems) == ([False, True], [])
    assert list(texts_of(read(tmp_path, "multilabel")).values()) == ["Dog"]


def test_wider_face(tmp_path):
    for name in ("train/images/0--Parade/a", "train/images/1--Riot/b", "test/images/0--Parade/c"):
        save(tmp_path / f"WIDER_{name}.jpg")
    text = "0--Parade/a.jpg\n2\n1 2 3 4 2 0 0 0 1 0 \n5 5 9 9 0 0 0 1 0 0 \n1--Riot/b.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \n"
    path = write(tmp_path / "wider_face_split/wider_face_train_bbx_gt.txt", text)
    write(tmp_path / "wider_face_split/wider_face_test_filelist.txt", "0--Parade/c.jpg\n")
    dataset = read(tmp_path)
    assert list(boxes_of(dataset).values()) == [[("face", [1, 2, 4, 6]), ("face", [5, 5, 14, 14])], []]
    assert (dataset.samples[0].target.ignored.tolist(), kinds(dataset)) == ([False, True], ["unlabelled_split"])
    write(path, text.replace("\n2\n", "\n3\n"))
    with pytest.raises(InputError, match=r"line 1: 0--Parade/a\.jpg"):
        read(tmp_path)


def test_dota(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/{name}.png")
    text = "imagesource:GoogleEarth\ngsd:0.14\n10 2 20.5 12 10 22 0 12 small-vehicle 0\n1 1 5 1 5 5 1 5 ship 1\n"
    path = write(tmp_path / "labelTxt/a.txt", text)
    write(tmp_path / "labelTxt/b.txt", "")
    dataset = read(tmp_path)
    assert list(boxes_of(dataset).values()) == [[("small-vehicle", [0, 2, 20.5, 22]), ("ship", [1, 1, 5, 5])], []]
    assert dataset.samples[0].target.ignored.tolist() == [False, True]
    write(path, text + "1 1 5 5 ship")
    with pytest.raises(InputError, match=r"a\.txt, line 5"):
        read(tmp_path)


def coco(annotations, name="cat"):
    images, categories = [{"id": 1, "file_name": "a.jpg"}], [{"id": 1, "name": name}, {"id": 2, "name": "sky"}]
    return {"images": images, "categories": categories, "annotations": [{"image_id": 1, **one} for one in annotations]}


def test_cocos_sibling_files(tmp_path):
    save(tmp_path / "images/train/a.jpg")
    write(tmp_path / "annotations/captions_train.json", coco([{"caption": "A cat"}]))
    write(tmp_path / "annotations/image_info_train.json", coco([]))
    write(tmp_path / "annotations/labels_train.json", coco([{"category_id": 2}]))
    assert texts_of(read(tmp_path)) == {"images/train/a.jpg": "sky"}
    points = {"category_id": 1, "keypoints": [5, 6, 2, 0, 0, 0, 9, 8, 1]}
    write(tmp_path / "annotations/person_keypoints_train.json", coco([points]))
    assert list(boxes_of(read(tmp_path)).values()) == [[("cat", [5, 6, 9, 8])]]
    write(tmp_path / "annotations/instances_train.json", coco([{"category_id": 1, "bbox": [1, 1, 2, 2]}]))
    dataset = read(tmp_path)
    assert (list(boxes_of(dataset).values()), dataset.problems) == ([[("cat", [1, 1, 3, 3])]], [])


@pytest.mark.parametrize(
    ("box", "name", "cause"),
    [
        ([1, None, 2, 2], "cat", "annotation 17 in image 1"),
        ([1, "n/a", 2, 2], "cat", "annotation 17 in image 1"),
        ([1, 1, 2, 2], None, "category 1 has no class name"),
        ([1, 1, 2, 2], " ", "category 1 has no class name"),
    ],
)
def test_cocos_faults_are_placed(tmp_path, box, name, cause):
    save(tmp_path / "a.jpg")
    write(tmp_path / "labels.json", coco([{"id": 17, "category_id": 1, "bbox": box}], name))
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    ("file", "folder"), [("annotations/panoptic_val", "annotations/panoptic_val"), ("all", "masks")]
)
def test_coco_panoptic(tmp_path, file, folder):
    save(tmp_path / "val/a.jpg")
    ids = np.array([(0, 0, 0), (1, 2, 3), (3, 2, 1)], np.uint8).repeat(400, 0).reshape(30, 40, 3)
    save(tmp_path / folder / "a.png", ids)
    segments = [{"id": 1 + 2 * 256 + 3 * 65536, "category_id": 2}, {"id": 3 + 2 * 256 + 65536, "category_id": 1}]
    write(tmp_path / f"{file}.json", coco([{"file_name": "a.png", "segments_info": segments}]))
    dataset = read(tmp_path)
    assert (dataset.classes, dataset.problems) == (["cat", "sky"], [])
    assert dataset.samples[0].target.pixels()[::10, 0].tolist() == [255, 1, 0]
    write(tmp_path / f"{file}.json", coco([{"file_name": "a.png", "segments_info": segments[:1]}]))
    with pytest.raises(InputError, match="segment 66051"):
        read(tmp_path)
