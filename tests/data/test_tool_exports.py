"""Annotation tools' own exports, as the tools write them."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, kinds, read, save, texts_of, voc, write

PATCH = np.array([[0, 1, 1], [1, 1, 0]], bool)


def painted(dataset, name):
    return dataset.samples[0].target.pixels() == dataset.classes.index(name)


def with_patch(left, top):
    return np.pad(PATCH, ((top, 28 - top), (left, 37 - left)))


def cvat(*parts):
    return f'<?xml version="1.0"?>\n<annotations>\n<version>1.1</version>{"".join(parts)}</annotations>'


def test_cvat_shapes_in_a_projects_subsets(tmp_path):
    shapes = """
      <box label="bolt" xtl="10" ytl="10" xbr="30" ybr="20" rotation="90.00"><attribute name="x">1</attribute></box>
      <ellipse label="nut" cx="8" cy="8" rx="4" ry="2" rotation="90"/>
      <polygon label="wire" points="0,20;4,20;4,24" group_id="3"/>
      <polygon label="wire" points="6,26;9,26;9,29" group_id="3"/>
      <mask label="rust" rle="1, 4, 1" left="33" top="2" width="3" height="2"/>
      <polyline label="edge" points="1,1;2,2"/><tag label="day"/>"""
    image = '<image id="0" name="a.jpg" subset="{}" width="40" height="30">{}</image>'
    contents = {"Train": shapes, "Validation": '<box label="nut" xtl="1" ytl="2" xbr="3" ybr="4"/>', "Test": ""}
    for subset in contents:
        save(tmp_path / f"images/{subset}/a.jpg")
    write(tmp_path / "annotations.xml", cvat(*(image.format(*pair) for pair in contents.items())))
    dataset = read(tmp_path, "detection")
    assert boxes_of(dataset) == {
        "images/Train/a.jpg": [
            ("bolt", [15, 5, 25, 25]),
            ("nut", [6, 4, 10, 12]),
            ("wire", [0, 20, 9, 29]),
            ("rust", [33, 2, 36, 4]),
        ],
        "images/Validation/a.jpg": [("nut", [1, 2, 3, 4])],
    }
    assert ([one.split for one in dataset.samples], kinds(dataset)) == (
        ["train", "val"],
        ["unlabelled_split", "unused_shape"],
    )
    dataset = read(tmp_path, "segmentation")
    assert (
        np.array_equal(painted(dataset, "rust"), with_patch(33, 2))
        and dataset.samples[0].target.pixels()[15, 20] == 255
    )


def test_cvat_tracks_and_tags(tmp_path):
    for number in range(4):
        save(tmp_path / f"images/frame_{number:06}.PNG")
    box = '<box frame="{0}" outside="{1}" xtl="{0}" ytl="1" xbr="9" ybr="9"/>'
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>3</stop_frame></task></meta>"
    track = f'<track id="0" label="car">{box.format(1, 0)}{box.format(2, 0)}{box.format(3, 1)}</track>'
    write(tmp_path / "annotations.xml", cvat(meta, track))
    assert list(boxes_of(read(tmp_path)).values()) == [[], [("car", [1, 1, 9, 9])], [("car", [2, 1, 9, 9])], []]
    images = (f'<image name="frame_{i:06}"><tag label="{tag}"/></image>' for i, tag in enumerate("abab"))
    write(tmp_path / "annotations.xml", cvat(*images))
    assert list(texts_of(read(tmp_path)).values()) == list("abab")


def test_cvat_rotated_boxes_in_coco(tmp_path):
    save(tmp_path / "a.jpg")
    rows = [
        {"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 10], "attributes": {"rotation": turn}}
        for turn in (90, 0)
    ]
    images, categories = [{"id": 1, "file_name": "a.jpg"}], [{"id": 1, "name": "x"}]
    write(tmp_path / "instances_default.json", {"images": images, "categories": categories, "annotations": rows})
    assert boxes_of(read(tmp_path))["a.jpg"] == [("x", [15, 5, 25, 25]), ("x", [10, 10, 30, 20])]


def result(key, **value):
    return {"id": key, "original_width": 40, "original_height": 30, "value": value}


def brush(pixels):
    """Label Studio's code, with a run for each pixel's four values."""
    bits = f"{pixels.size * 4:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += "".join(f"100{3:03b}{255 * int(value):08b}" for value in pixels.ravel())
    return np.packbits(np.array(list(bits), np.uint8)).tolist()


def test_label_studio_regions(tmp_path):
    for name in ("my photo.jpg", "sub/b.jpg", "skipped.jpg"):
        save(tmp_path / name)
    results = [
        result("a", x=50, y=0, width=25, height=20, rotation=90, rectanglelabels=["bolt"]),
        result("a", x=50, y=0, width=25, height=20, rotation=90, choices=["bent"]),
        result("b", points=[[0, 50], [25, 50], [25, 100]]),
        result("b", points=[[0, 50], [25, 50], [25, 100]], labels=["wire"]),
        result("c", format="rle", rle=brush(with_patch(30, 20)), brushlabels=["rust"]),
        result("d", x=50, y=50, radiusX=5, radiusY=10, rotation=0, ellipselabels=["nut"]),
        result("e", x=5, y=5, width=0.3, keypointlabels=["tip"]),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    tasks = {
        "/data/upload/3/0a1b2c3d-my_photo.jpg": [{"result": results}, {"was_cancelled": True, "result": []}],
        "/data/local-files/?d=photos%5Csub%5Cb.jpg": [{"result": []}],
        "s3://bucket/skipped.jpg": [],
    }
    write(tmp_path / "project.json", [{"annotations": done, "data": {"img": url}} for url, done in tasks.items()])
    dataset = read(tmp_path, "detection")
    assert boxes_of(dataset) == {
        "my photo.jpg": [
            ("bolt", [14, 0, 20, 10]),
            ("wire", [0, 15, 10, 30]),
            ("rust", [30, 20, 33, 22]),
            ("nut", [18, 12, 22, 18]),
        ],
        "sub/b.jpg": [],
    }
    assert kinds(dataset) == ["missing_label", "unused_shape"]
    assert np.array_equal(painted(read(tmp_path, "segmentation"), "rust"), with_patch(30, 20))


@pytest.mark.parametrize(
    "task",
    [
        lambda url, name: {"data": {"image": url}, "annotations": [{"result": [{"value": {"choices": [name]}}]}]},
        lambda url, name: {"image": url, "id": 1, "choice": name, "annotator": 1, "annotation_id": 7},
    ],
)
def test_label_studio_choices(tmp_path, task):
    names = {"a.jpg": "cat", "b.jpg": "dog"}
    for image in names:
        save(tmp_path / image)
    write(tmp_path / "project.json", [task(f"/data/upload/1/ffff0000-{image}", name) for image, name in names.items()])
    assert texts_of(read(tmp_path)) == names


@pytest.mark.parametrize(
    "label_file", ["0a1b2c3d-my_photo_1", "0a1b2c3d__my%20photo%20(1)", "0a1b2c3d__x%5Cmy photo (1)"]
)
def test_label_studios_hashed_file_names(tmp_path, label_file):
    save(tmp_path / "images/my photo (1).jpg")
    write(tmp_path / f"labels/{label_file}.txt", "0 .5 .5 .5 .2")
    assert boxes_of(read(tmp_path)) == {"images/my photo (1).jpg": [("0", [10, 12, 30, 18])]}


def test_labelme_groups_and_masks(tmp_path):
    save(tmp_path / "a.jpg")
    Image.fromarray(PATCH).save(content := io.BytesIO(), "PNG")
    shapes = [
        {"label": label, "group_id": group, "points": [[x, 0], [x + 4, 0], [x, 9]]}
        for x, label, group in ((0, "sofa", 0), (10, "sofa", 0), (20, "sofa", None), (30, "cat", 0))
    ]
    patch = base64.b64encode(content.getvalue()).decode()
    shapes.append({"label": "dust", "shape_type": "mask", "points": [[5, 20], [7, 21]], "mask": patch})
    write(tmp_path / "a.json", {"shapes": shapes, "imageWidth": 40, "imageHeight": 30})
    assert boxes_of(read(tmp_path, "detection"))["a.jpg"] == [
        ("sofa", [0, 0, 14, 9]),
        ("sofa", [20, 0, 24, 9]),
        ("cat", [30, 0, 34, 9]),
        ("dust", [5, 20, 8, 22]),
    ]
    assert np.array_equal(painted(read(tmp_path, "segmentation"), "dust"), with_patch(5, 20))


def test_labelme_flags(tmp_path):
    def flag(name, *chosen):
        save(tmp_path / f"{name}.jpg")
        flags = {one: one in chosen for one in ("__ignore__", "cat", "dog")}
        write(tmp_path / f"{name}.json", {"flags": flags, "shapes": []})

    for name, chosen in (("a", ["cat"]), ("b", ["dog"]), ("c", ["__ignore__"]), ("d", [])):
        flag(name, *chosen)
    assert texts_of(read(tmp_path)) == {"a.jpg": "cat", "b.jpg": "dog"}
    flag("a", "cat", "dog")
    assert texts_of(read(tmp_path)) == {"a.jpg": "cat, dog", "b.jpg": "dog", "d.jpg": "nothing"}


def test_previews_are_no_photos_but_a_class_may_be_called_so(tmp_path):
    for folder in ("JPEGImages", "AnnotationsVisualization", "SegmentationClassVisualization"):
        save(tmp_path / f"voc/{folder}/a.jpg")
    for folder in ("SegmentationClassPNG", "SegmentationObjectPNG"):
        save(tmp_path / f"voc/{folder}/a.png", np.tri(30, 40, dtype=np.uint8))
    write(tmp_path / "voc/Annotations/a.xml", voc([("cat", (1, 1, 9, 9))]))
    for task in ("detection", "segmentation"):
        dataset = read(tmp_path / "voc", task)
        assert ([sample.name for sample in dataset.samples], dataset.problems) == (["JPEGImages/a.jpg"], [])
    for folder in ("preview", "final"):
        save(tmp_path / f"classes/{folder}/1.jpg")
    assert read(tmp_path / "classes").classes == ["final", "preview"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", {"shapes": [{"label": None, "points": [[0, 0], [5, 0], [5, 5]]}]}, "shape 1 has no class name"),
        (
            "x.xml",
            cvat('<image name="a.jpg"><box label="" xtl="1" ytl="1" xbr="5" ybr="5"/></image>'),
            "a box of a.jpg",
        ),
        ("x.xml", cvat('<image name="a.jpg"><box label="x" xtl="1"/></image>'), "lacks 'ytl'"),
        ("x.xml", cvat("<image>")[:-3], "as CVAT XML"),
        (
            "x.json",
            [{"data": {"image": "a.jpg"}, "annotations": [{"result": [result("a", rle=[0])]}]}],
            "ends too soon",
        ),
    ],
)
def test_a_broken_export_is_named(tmp_path, name, content, cause):
    save(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path, "detection")
