import numpy as np
import pytest
from PIL import Image

from cv_pipeline.errors import InputError
from cv_pipeline.images import read_image
from tests.helpers import boxes_of, exif, kinds, read, save, voc, write


def coco(images, annotations, categories):
    return {
        "images": [{"id": key, "file_name": name} for key, name in images.items()],
        "annotations": [
            {"id": 0, "image_id": image, "category_id": label, "bbox": box, **dict(rest)}
            for image, label, box, *rest in annotations
        ],
        "categories": [{"id": key, "name": name, "supercategory": "things"} for key, name in categories.items()],
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_same_scenes_read_alike_in_every_format(tmp_path, seed):
    rng, names = np.random.default_rng(seed), ["007", "a b", "no"]
    scenes = {}
    for number in range(6):
        corners = rng.integers(0, 14, (rng.integers(0 if number else 1, 5), 2))
        scenes[f"{number}.png"] = [
            (int(rng.integers(3)), [*corner.tolist(), *(corner + rng.integers(2, 16, 2)).tolist()])
            for corner in corners
        ]
    annotations, lines = [], ["File Name;Class;xmin;ymin;xmax;ymax"]
    for name, objects in scenes.items():
        for layout in ("voc", "yolo", "coco", "labelme", "table"):
            save(tmp_path / layout / name)
        write(
            (tmp_path / "voc" / name).with_suffix(".xml"),
            voc([(names[i], (x0 + 1, y0 + 1, x1, y1)) for i, (x0, y0, x1, y1) in objects]),
        )
        rows = [
            f"{i} {(x0 + x1) / 80} {(y0 + y1) / 60} {(x1 - x0) / 40} {(y1 - y0) / 30}"
            for i, (x0, y0, x1, y1) in objects
        ]
        write((tmp_path / "yolo" / name).with_suffix(".txt"), "\r\n".join(rows))
        annotations += [(name, 7 * i, [x0, y0, x1 - x0, y1 - y0]) for i, (x0, y0, x1, y1) in objects]
        shapes = [
            {"label": names[i], "shape_type": "rectangle", "points": [[x1, y0], [x0, y1]]}
            for i, (x0, y0, x1, y1) in objects
        ]
        write(tmp_path / f"labelme/json/scene {name}.json", {"shapes": shapes, "imagePath": f"..\\{name}"})
        lines += [f"{name};{names[i]};{';'.join(map(str, box))}" for i, box in objects] or [name]
    write(tmp_path / "table/labels.csv", "\n".join(lines))
    write(tmp_path / "yolo/data.yaml", "\ufeffnames: [007, a b, no]")
    write(
        tmp_path / "coco/labels.json",
        coco({name: name for name in scenes}, annotations, {7 * i: name for i, name in enumerate(names)}),
    )
    expected = {name: [(names[i], box) for i, box in objects] for name, objects in scenes.items()}
    for layout in ("voc", "yolo", "coco", "labelme", "table"):
        dataset = read(tmp_path / layout)
        assert (dataset.format, boxes_of(dataset), dataset.problems) == (layout, expected, [])


def test_voc_as_tools_write_it(tmp_path):
    save(tmp_path / "JPEGImages/a.jpg")
    part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
    objects = [
        ("cat", (0, 2.5, 10, 12), part),
        ("cat", (30, 20, 50, 25), "<difficult>1</difficult>"),
        ("cat", (5, 5, 5, 5)),
    ]
    write(tmp_path / "Annotations/a.xml", voc(objects, size=(0, 0), file_name="wrong.jpg"))
    dataset = read(tmp_path)
    assert boxes_of(dataset) == {"JPEGImages/a.jpg": [("cat", [0, 2.5, 10, 12]), ("cat", [30, 20, 40, 25])]}
    assert dataset.samples[0].target.ignored.tolist() == [False, True]
    assert kinds(dataset) == ["box_out_of_range", "empty_box"]


def test_voc_lists_give_the_splits(tmp_path):
    for name, lists in {"a": ["train", "trainval"], "b": ["val", "trainval"], "c": ["test"], "d": []}.items():
        save(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"Annotations/{name}.xml", voc([("cat", (1, 1, 9, 9))]))
        for listing in lists:
            with write(tmp_path / "ImageSets/Main/readme", "").with_name(f"{listing}.txt").open("a") as file:
                file.write(f"{name}\r\n")
    dataset = read(tmp_path)
    assert ([sample.split for sample in dataset.samples], kinds(dataset)) == (["train", "val", "test"], ["unlisted"])


def test_xml_entities_are_refused(tmp_path):
    save(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>')
    with pytest.raises(InputError, match=r"a\.xml"):
        read(tmp_path)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_unturned_image_turn_with_it(tmp_path, orientation):
    picture = Image.new("RGB", (40, 30))
    picture.paste("white", (4, 2, 14, 8))
    path = save(tmp_path / "a.png", picture, exif=exif(orientation))
    write(tmp_path / "a.xml", voc([("cat", (5, 3, 14, 8))]))
    assert boxes_of(read(tmp_path))["a.png"] == [("cat", list(read_image(path).getbbox()))]


def test_boxes_follow_an_image_that_was_resized_after_labelling(tmp_path):
    save(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc([("cat", (0, 20, 60, 40))], size=(80, 60)))
    assert boxes_of(read(tmp_path))["a.png"] == [("cat", [0, 10, 30, 20])]


def test_coco_with_roboflows_parent_and_other_ids_in_each_split(tmp_path):
    for split, categories in {"train": {0: "things", 1: "cat", 2: "dog"}, "valid": {5: "dog", 9: "cat"}}.items():
        save(tmp_path / split / "a.jpg")
        dog = next(key for key, name in categories.items() if name == "dog")
        document = coco(
            {"x": "C:\\old\\a.jpg"}, [("x", dog, [1, 2, 3, 4]), ("x", dog, [0, 0, 9, 9], ("iscrowd", 1))], categories
        )
        document["categories"][0]["supercategory"] = "none"
        write(tmp_path / split / "_annotations.coco.json", document)
    dataset = read(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert [(sample.split, sample.target.counts()) for sample in dataset.samples] == [
        ("train", {1: 1}),
        ("val", {1: 1}),
    ]
    assert dataset.ids.classes["valid/_annotations.coco.json"] == {"dog": 5, "cat": 9}


@pytest.mark.parametrize("text", ['{"images": [{"id": 1}], "categories": []}', '{"images": [{"id": 1, "file'])
def test_broken_coco_is_named(tmp_path, text):
    save(tmp_path / "a.jpg")
    write(tmp_path / "labels.json", text)
    with pytest.raises(InputError, match=r"labels\.json"):
        read(tmp_path)


def test_yolo_with_dead_paths_polygons_and_missing_labels(tmp_path):
    write(tmp_path / "data.yaml", "train: /Users/x/set/first/images\nval: ../second/images\nnames: {0: cat, 3: dog}")
    for name in ("first/images/a", "first/images/empty", "first/images/missing", "second/images/a"):
        save(tmp_path / f"{name}.jpg")
    write(tmp_path / "first/labels/a.txt", "0 0.5 0.5 0.5 0.2\n\n3 0.1 0.1 0.5 0.1 0.3 0.9\n")
    write(tmp_path / "first/labels/empty.txt", "")
    write(tmp_path / "second/labels/a.txt", "3 0.5 0.5 1 1")
    dataset = read(tmp_path, "detection", test_share=0)
    assert boxes_of(dataset) == {
        "first/images/a.jpg": [("cat", [10, 12, 30, 18]), ("dog", [4, 3, 20, 27])],
        "first/images/empty.jpg": [],
        "first/images/missing.jpg": [],
        "second/images/a.jpg": [("dog", [0, 0, 40, 30])],
    }
    assert [sample.split for sample in dataset.samples] == ["train", "train", "train", "val"]
    assert kinds(dataset) == ["missing_label"]


@pytest.mark.parametrize(
    ("row", "cause"), [("0 10 10 20 20", "fractions"), ("2 .5 .5 .1 .1", "class 2"), ("0 .5 .5 .1 .1 .9", "expected")]
)
def test_bad_yolo_rows_are_named(tmp_path, row, cause):
    save(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", f"0 .5 .5 .1 .1\n{row}")
    write(tmp_path / "classes.txt", "cat\ndog\n")
    with pytest.raises(InputError, match=rf"a\.txt, line 2: .*{cause}"):
        read(tmp_path, "detection")


def test_yolo_keypoints_are_no_polygon_and_other_json_is_no_coco(tmp_path):
    save(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", "0 .5 .5 .5 .2 .2 .2 2 .4 .4 2")
    write(tmp_path / "data.yaml", "kpt_shape: [2, 3]\nnames: [cat]")
    write(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "cat"}]})
    assert boxes_of(read(tmp_path)) == {"images/a.jpg": [("cat", [10, 12, 30, 18])]}


def test_several_tasks_are_listed(tmp_path):
    save(tmp_path / "JPEGImages/a.jpg")
    write(tmp_path / "Annotations/a.xml", voc([("cat", (1, 1, 9, 9))]))
    save(tmp_path / "SegmentationClass/a.png", np.tri(30, 40, dtype=np.uint8))
    with pytest.raises(InputError, match="task=detection or task=segmentation"):
        read(tmp_path)
    assert (read(tmp_path, "detection").problems, read(tmp_path, "segmentation").classes) == ([], ["0", "1"])
