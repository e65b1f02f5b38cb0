"""Every format gives the same masks, keypoints and rotated boxes, and names what is wrong with them."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

from cv_pipeline.errors import InputError
from cv_pipeline.ops import rotated_boxes, run_lengths
from cv_pipeline.targets.keypoints import mirrored_by_name
from tests.helpers import exif, read, save, write

LEFT, RIGHT = [(4, 6), (12, 6), (12, 21), (4, 21)], [(12, 6), (28, 6), (28, 21), (12, 21)]
"""They touch."""
TURNED = [(20, 6), (28, 12), (25, 16), (17, 10)]
POINTS = {"nose": (10, 9, 2), "left_ear": (6, 12, 1), "right_ear": (0, 0, 0)}
NAMES = list(POINTS)


def flat(points, scale=(1, 1)):
    return np.divide(points, scale).ravel().tolist()


def coco(root, annotations, **category):
    objects = [{"id": i + 1, "image_id": 1, "category_id": 1, **one} for i, one in enumerate(annotations)]
    image = {"id": 1, "file_name": "a.png", "width": 40, "height": 30}
    write(
        root / "all.json",
        {"images": [image], "annotations": objects, "categories": [{"id": 1, "name": "cat", **category}]},
    )


def yolo(root, rows, **description):
    write(root / "a.txt", "\n".join(" ".join(map(str, [0, *row])) for row in rows))
    write(root / "data.yaml", {"names": ["cat"], **description})


def labelme(root, shapes):
    listed = [
        {"label": label, "shape_type": kind, "points": points, "group_id": group}
        for label, kind, points, group in shapes
    ]
    write(root / "a.json", {"imageWidth": 40, "imageHeight": 30, "imagePath": "a.png", "shapes": listed})


def cvat(root, body):
    write(
        root / "annotations.xml",
        f'<annotations><image name="a.png" width="40" height="30">{body}</image></annotations>',
    )


def label_studio(root, values):
    results = [{"original_width": 40, "original_height": 30, "value": value} for value in values]
    write(root / "export.json", [{"data": {"image": "a.png"}, "annotations": [{"result": results}]}])


def painted(points, size=(40, 30)):
    return run_lengths.of_polygons([np.array(points, np.float64)], size)


def numbered(root):
    values = np.zeros((30, 40), np.uint16)
    values[6:21, 4:12], values[6:21, 12:28] = 1, 300
    save(root / "a_mask.png", values)


def cvat_polygon(points):
    return f'<polygon label="cat" points="{";".join(f"{x},{y}" for x, y in points)}"/>'


MASKS = {
    "coco polygons": lambda root: coco(root, [{"segmentation": [flat(one)]} for one in (LEFT, RIGHT)]),
    "coco by cvat": lambda root: coco(
        root,
        [
            {"segmentation": [flat(LEFT)]},
            {"segmentation": painted(RIGHT), "iscrowd": 1, "attributes": {"occluded": False}},
        ],
    ),
    "yolo": lambda root: yolo(root, [flat(one, (40, 30)) for one in (LEFT, RIGHT)]),
    "labelme": lambda root: labelme(
        root,
        [
            ("cat", "polygon", LEFT, None),
            ("cat", "rectangle", [(12, 6), (20, 21)], 3),
            ("cat", "rectangle", [(20, 6), (28, 21)], 3),
        ],
    ),
    "cvat": lambda root: cvat(
        root, cvat_polygon(LEFT) + '<mask label="cat" left="12" top="6" width="16" height="15" rle="0, 240"/>'
    ),
    "label studio": lambda root: label_studio(
        root, [{"points": np.divide(one, (0.4, 0.3)).tolist(), "polygonlabels": ["cat"]} for one in (LEFT, RIGHT)]
    ),
    "numbered": numbered,
}
POSE = [8 / 40, 0.45, 0.2, 0.5, *flat(list(POINTS.values()), (40, 30, 1))]
SKELETON = "".join(
    f'<points label="{name}" points="{x},{y}" outside="{int(not seen)}" occluded="{int(seen == 1)}"/>'
    for name, (x, y, seen) in POINTS.items()
)
DLC = "scorer,m,m,m,m,m,m\nbodyparts,nose,nose,left_ear,left_ear,right_ear,right_ear\ncoords,x,y,x,y,x,y\n"
KEYPOINTS = {
    "coco": lambda root: coco(
        root, [{"bbox": [4, 6, 8, 15], "keypoints": flat(list(POINTS.values()), 1)}], keypoints=NAMES
    ),
    "coco without boxes": lambda root: coco(root, [{"keypoints": flat(list(POINTS.values()), 1)}], keypoints=NAMES),
    "yolo": lambda root: yolo(root, [POSE], kpt_shape=[3, 3], kpt_names={"0": NAMES}),
    "labelme": lambda root: labelme(
        root,
        [
            ("nose", "point", [(10, 9)], 1),
            ("cat", "rectangle", [(4, 6), (12, 21)], 1),
            ("left_ear", "point", [(6, 12)], None),
        ],
    ),
    "labelme without boxes": lambda root: labelme(
        root, [("nose", "point", [(10, 9)], None), ("left_ear", "point", [(6, 12)], None)]
    ),
    "cvat": lambda root: cvat(root, f'<skeleton label="cat">{SKELETON}</skeleton>'),
    "deeplabcut": lambda root: write(root / "CollectedData.csv", DLC + "C:\\x\\a.png,10,9,6,12,,\n"),
    "deeplabcut with a title and notes": lambda root: write(
        root / "CollectedData.csv",
        "sep=,\nMy mice\n\n" + DLC.replace("m\n", "m,note\n") + "a.png,10,9,6,12,,,blurred\n",
    ),
    "deeplabcut from excel": lambda root: write(
        root / "CollectedData.csv",
        "\ufeff"
        + (DLC + "a.png,10,9,6,12,NaN,NaN\n,,\n").replace(",", ";").replace("\n", "\r\n").replace(";9;", ";9,0;"),
    ),
    "deeplabcut with individuals": lambda root: write(
        root / "CollectedData.csv",
        "scorer,,,m,m,m,m,m,m\nindividuals,,,a,a,a,a,b,b\nbodyparts,,,nose,nose,left_ear,left_ear,nose,nose\n"
        "coords,,,x,y,x,y,x,y\nlabeled-data,video,a.png,10,9,6,12,,\n",
    ),
}
DEGREES = float(np.degrees(np.arctan2(6, 8)))
ROTATED = {
    "dota": lambda root: write(root / "a.txt", " ".join(map(str, flat(TURNED))) + " cat 0"),
    "yolo": lambda root: yolo(root, [flat(TURNED, (40, 30))]),
    "x-anylabeling": lambda root: labelme(root, [("cat", "rotation", TURNED, None)]),
    "cvat": lambda root: cvat(
        root, f'<box label="cat" xtl="17.5" ytl="8.5" xbr="27.5" ybr="13.5" rotation="{DEGREES}"/>'
    ),
    "coco by cvat": lambda root: coco(root, [{"bbox": [17.5, 8.5, 10, 5], "attributes": {"rotation": DEGREES + 180}}]),
    "coco polygon": lambda root: coco(root, [{"segmentation": [flat([*TURNED, (21, 10)])]}]),
    "label studio": lambda root: label_studio(
        root, [{"x": 50, "y": 20, "width": 25, "height": 50 / 3, "rotation": DEGREES, "rectanglelabels": ["cat"]}]
    ),
}


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "a.png")
    return tmp_path


def faults(dataset):
    return [one.detail for one in dataset.problems if one.kind == "bad_shape"]


@pytest.mark.parametrize("form", MASKS)
def test_touching_masks_stay_apart(root, form):
    MASKS[form](root)
    dataset = read(root, "instance_segmentation")
    target = dataset.samples[0].target
    assert [target.fields["segmentation"].code(row) for row in range(len(target))] == [painted(LEFT), painted(RIGHT)]
    assert target.xyxy == pytest.approx(np.array([(4, 6, 12, 21), (12, 6, 28, 21)])) and not target.ignored.any()
    assert not faults(dataset)


@pytest.mark.parametrize("form", KEYPOINTS)
def test_keypoints(root, form):
    KEYPOINTS[form](root)
    dataset = read(root, "keypoints")
    [points], [box] = dataset.samples[0].target.fields["keypoints"].values, dataset.samples[0].target.xyxy
    assert dataset.skeleton.names[:2] == ("nose", "left_ear") and not faults(dataset)
    assert points[:2, :2] == pytest.approx(np.array([(10, 9), (6, 12)])) and not points[2:, 2].any()
    assert points[1, 2] == (1 if form.startswith(("coco", "yolo", "cvat")) else 2)
    assert dataset.skeleton.is_single == (form not in ("coco", "yolo", "labelme"))
    assert (box[:2] <= (6, 9)).all() and (box[2:] >= (10, 12)).all()


@pytest.mark.parametrize("form", ROTATED)
def test_rotated_boxes(root, form):
    ROTATED[form](root)
    target = read(root, "rotated_detection").samples[0].target
    assert rotated_boxes.iou(target.fields["corners"].values, np.array(TURNED, np.float64)) == pytest.approx(
        [1], abs=1e-3
    )
    assert target.xyxy[0] == pytest.approx([17, 6, 28, 16], abs=1e-2)


@pytest.mark.parametrize(
    ("labels", "task", "richer"),
    [
        (KEYPOINTS["coco"], "detection", "keypoints"),
        (KEYPOINTS["yolo"], "detection", "keypoints"),
        *(
            (ROTATED[form], "detection", "rotated_detection")
            for form in ("dota", "cvat", "label studio", "coco by cvat")
        ),
        *((KEYPOINTS[form], "keypoints", None) for form in ("deeplabcut", "cvat", "labelme without boxes")),
    ],
)
def test_a_detector_stays_the_default_and_the_richer_task_is_named(root, labels, task, richer):
    labels(root)
    dataset = read(root)
    assert dataset.task == task
    assert [note for note in dataset.notes if "also allow" in note] == [f"the labels also allow task={richer}"] * bool(
        richer
    )


def test_bad_outlines_are_named_and_not_learnt_as_background(root):
    box, shapes = (
        {"bbox": [4, 6, 8, 15]},
        [[[4, 6, 12, 21]], [], painted(LEFT, (50, 30)), {"size": [30, 40], "counts": [5000]}],
    )
    repaired = [[flat(LEFT), [1, 1, 2, 2]], painted(np.multiply(LEFT, 2), (80, 60))]
    coco(root, [box | {"segmentation": one} for one in (*shapes, *repaired)])
    dataset = read(root, "instance_segmentation")
    target = dataset.samples[0].target
    assert target.ignored.tolist() == [True] * 4 + [False] * 2
    assert [target.fields["segmentation"].code(row) for row in (4, 5)] == [painted(LEFT)] * 2
    causes = [
        "under three points",
        "no outline",
        "50×30 in an image of 40×30",
        "cannot be read",
        "other parts",
        "is scaled",
    ]
    assert [
        f"annotation {i}:" in detail and cause in detail
        for i, (detail, cause) in enumerate(zip(faults(dataset), causes, strict=True), 1)
    ] == [True] * 6


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (lambda root: yolo(root, [POSE, POSE[:-3]], kpt_shape=[3, 3]), "line 2: the “cat” box"),
        (
            lambda root: coco(root, [{"bbox": [4, 6, 8, 15], "keypoints": [5, 7, 2]}], keypoints=NAMES),
            "3 numbers for 3 keypoints",
        ),
        (lambda root: write(root / "a.csv", DLC + "a.png,10,9,60,12,,"), "“left_ear” outside the image"),
        (
            lambda root: labelme(root, [(name, "point", [(10, 9)], None) for name in ("nose", "nose", "tail")]),
            "shape 2: the point “nose” is left out",
        ),
    ],
)
def test_bad_points_are_named(root, labels, cause):
    labels(root)
    [detail] = faults(read(root, "keypoints"))
    assert cause in detail


@pytest.mark.parametrize(
    ("row", "cause"), [("a.png,10,,6,12,,", "only one of x and y"), ("a.png,10,5,9,5,6,12,1,1", "commas")]
)
def test_an_unclear_table_of_points_is_refused(root, row, cause):
    write(root / "a.csv", DLC + row)
    with pytest.raises(InputError, match=f"line 4.*{cause}"):
        read(root)


def test_masks_of_classes_are_not_taken_for_objects(root):
    save(root / "a_mask.png", np.kron(np.indices((6, 8)).prod(0) % 2, np.ones((5, 5))).astype(np.uint8))
    with pytest.raises(InputError, match="seem to be classes"):
        read(root, "instance_segmentation")


def test_labels_of_the_unturned_image_turn_with_it(tmp_path):
    save(tmp_path / "a.jpg", exif=exif(6))
    coco(tmp_path, [{"segmentation": [flat(LEFT)]}, {"segmentation": painted(LEFT)}])
    masks = read(tmp_path, "instance_segmentation").samples[0].target.fields["segmentation"]
    assert [masks.code(row) for row in (0, 1)] == [painted([(30 - y, x) for x, y in LEFT], (30, 40))] * 2


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["nose", "left_eye", "right_eye"], (0, 2, 1)),
        (["Right Ear", "Left Ear", "tail"], (1, 0, 2)),
        (["wristL", "wristR", "l_hip", "r_hip", "LAnkle", "RAnkle", "Leg", "lip"], (1, 0, 3, 2, 5, 4, 6, 7)),
        (["left_eye", "right_eye", "left_paw"], None),
        (["paw1LH", "paw4RH", "left_ear", "right_ear"], None),
        (["leftear", "rightear", "paw_FL", "paw_FR", "lwrist", "rwrist"], (1, 0, 3, 2, 5, 4)),
        (["1", "2", "3", "4"], None),
    ],
)
def test_pairs_follow_from_names(names, expected):
    assert mirrored_by_name(names) == expected


def test_memory_does_not_grow_as_objects_times_pixels(tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path / "a.png", Image.new("L", (4000, 4000)))
    # Thin diagonals, whose boxes are each a large part of the image.
    outlines = [
        [x, y, x + 9, y, x + 2009, y + 2000, x + 2000, y + 2000] for x, y in rng.integers(1900, size=(60, 2)).tolist()
    ]
    objects = [{"id": i, "image_id": 1, "category_id": 1, "segmentation": [one]} for i, one in enumerate(outlines)]
    write(
        tmp_path / "all.json",
        {"images": [{"id": 1, "file_name": "a.png"}], "annotations": objects, "categories": [{"id": 1, "name": "rod"}]},
    )
    target = read(tmp_path, "instance_segmentation").samples[0].target
    tracemalloc.start()
    packed = target.fields["segmentation"].packed()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4000**2 and packed.pixels.any((1, 2)).all()


def objects_in(dataset):
    target = dataset.samples[0].target
    points = target.fields["keypoints"].values[..., 2] > 0
    return [
        (dataset.classes[label], np.compress(own, dataset.skeleton.names).tolist())
        for label, own in zip(target.labels, points, strict=True)
    ]


BOX = '<box label="cat" xtl="4" ytl="6" xbr="12" ybr="21" group_id="1"/>'


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            lambda root: cvat(root, f'<skeleton label="body" group_id="1">{SKELETON}</skeleton>{BOX}'),
            [("cat", NAMES[:2])],
        ),
        (
            lambda root: cvat(root, f'<skeleton label="dog">{SKELETON}</skeleton>{BOX}'),
            [("cat", []), ("dog", NAMES[:2])],
        ),
        (
            lambda root: labelme(
                root, [("cat", "rectangle", LEFT, None), *((name, "point", [(6, 9)], 2) for name in "ab")]
            ),
            [("cat", ["a", "b"])],
        ),
        (lambda root: labelme(root, [("cell", "point", [(x, 9)], None) for x in (5, 25)]), [("object", ["cell"])] * 2),
        (lambda root: coco(root, [{"bbox": [0, 0, 0, 0], "keypoints": [5, 7, 2]}], keypoints=["a"]), [("cat", ["a"])]),
        (
            lambda root: yolo(root, [POSE], kpt_shape=[3, 3], kpt_names={"1": ["x", "y", "z"], "0": NAMES}),
            [("cat", NAMES[:2])],
        ),
    ],
)
def test_points_find_their_object(root, labels, expected):
    labels(root)
    dataset = read(root, "keypoints")
    assert objects_in(dataset) == expected and not faults(dataset)


def test_a_deeplabcut_project_with_its_other_files(tmp_path):
    for video in "abc":
        rows = [f"labeled-data/{video}/img{frame}.png,10,9,6,12,," for frame in range(2)]
        write(tmp_path / f"labeled-data/{video}/CollectedData_m.csv", DLC + "\n".join(rows))
        for frame in range(2 - (video == "b")):
            save(tmp_path / f"labeled-data/{video}/img{frame}.png")
    write(tmp_path / "training-datasets/iteration-0/CollectedData_m.csv", DLC + rows[0])
    write(
        tmp_path / "videos/found.csv",
        "scorer" + ",a_long_name" * 900 + "\nbodyparts,a\ncoords,x,y,likelihood\n0,1,2,0.5",
    )
    dataset = read(tmp_path)
    assert len(dataset.samples) == 5 and [one.kind for one in dataset.problems if one.loses_image] == ["orphan_label"]


def test_labelmes_ignored_shapes_are_no_background(root):
    labelme(
        root,
        [
            ("cat", "polygon", LEFT, None),
            ("__ignore__", "polygon", RIGHT, None),
            ("_background_", "polygon", TURNED, None),
        ],
    )
    dataset = read(root, "instance_segmentation")
    assert dataset.classes == ["cat"] and dataset.samples[0].target.ignored.tolist() == [False, True]


@pytest.mark.parametrize(
    "values",
    [np.array([0, 1, 255, 1000], np.uint16), np.array([(255, 255, 255), (9, 0, 0), (0, 9, 0), (0, 0, 9)], np.uint8)],
)
def test_numbered_masks_lose_no_object_and_invent_none(root, values):
    save(root / "a_mask.png", values[np.tile(np.repeat([0, 0, 0, 0, 0, 1, 2, 3], 5), (30, 1))])
    assert read(root, "instance_segmentation").samples[0].target.xyxy[:, 0].tolist() in ([25, 30, 35], [35, 30, 25])
