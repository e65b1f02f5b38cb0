"""The reading that explains the data set wins, and what stays unexplained stops the run."""

import json

import numpy as np
import pytest

from cv_pipeline.errors import InputError
from tests.helpers import kinds, read, save, texts_of, voc, write


def lay_out(root, *folders, count=4):
    names = [f"{folder}/p{number}_{i}.jpg" for number, folder in enumerate(folders) for i in range(count)]
    for name in names:
        save(root / name)
    return names


def in_splits(*paths):
    return [f"{split}/{path}" for split in ("train", "val") for path in paths]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (
            in_splits("fruit/apple/gala", "fruit/apple/fuji", "fruit/kiwi", "dairy/milk"),
            ["fuji", "gala", "kiwi", "milk"],
        ),
        (["train/ill/ann", "train/well/bob", "val/ill/cy", "val/well/di"], ["ill", "well"]),
        (["ill/patient 1", "ill/patient 2", "well/patient 3"], ["ill", "well"]),
        (["cat", "cat/extra", "dog"], ["cat", "dog"]),
        (["cam1/cat", "cam1/dog", "cam2/cat", "cam2/dog"], ["cat", "dog"]),
    ],
)
def test_the_level_of_nested_folders_that_holds_the_classes(tmp_path, folders, classes):
    lay_out(tmp_path, *folders, count=1)
    assert read(tmp_path).classes == classes


def test_an_unclear_level_is_asked_for_and_then_remembered(tmp_path, run, refused):
    lay_out(tmp_path, *in_splits("apple/fresh", "apple/rotten", "pear/fresh", "pear/rotten"), count=2)
    root = f"data.root={tmp_path}"
    assert "data.class_folders=top for 2 classes (apple, pear)" in refused("inspect", root)
    assert read(tmp_path, class_folders="path").classes[:2] == ["apple/fresh", "apple/rotten"]
    quick = "model=light", "model.pretrained=false", "model.width=16", "trainer.max_steps=1"
    weights = run("train", root, "data.class_folders=leaf", *quick).folder / "model.safetensors"
    assert run("evaluate", root, "split=val", f"weights={weights}").json("dataset.json")["classes"] == [
        "fresh",
        "rotten",
    ]


@pytest.mark.parametrize(
    ("row", "names", "expected"),
    [
        ("{} {n}", "cat\nsea dog\n\n", ["cat", "sea dog"]),
        ("{}\t{m}", "cat\nsea dog", ["cat", "sea dog"]),
        ("/old/{} {m}", "2 dog\n1 cat", ["cat", "dog"]),
        ("{} {n}", None, ["0", "1"]),
        ("{}\tn0{n}\t0\t1\t9\t9", None, ["n00", "n01"]),
    ],
)
def test_a_list_wins_over_camera_folders(tmp_path, row, names, expected):
    images = lay_out(tmp_path, "front door", "yard")
    write(tmp_path / "train.txt", "\n".join(row.format(name, n=i % 2, m=i % 2 + 1) for i, name in enumerate(images)))
    if names:
        write(tmp_path / "synsets.txt", names)
    assert list(texts_of(read(tmp_path)).values()) == expected * 4


def test_a_table_wins_over_event_folders_and_joins_class_folders(tmp_path, run):
    images = lay_out(tmp_path / "a", "wedding", "parade")
    write(
        tmp_path / "a/labels.csv", "image,label\n" + "\n".join(f"{name},{'xy'[i % 2]}" for i, name in enumerate(images))
    )
    outcome = run("inspect", f"data.root={tmp_path / 'a'}")
    assert outcome.json("dataset.json")["classes"] == ["x", "y"] and "not from the folders' names" in outcome.out
    *_, first, second = lay_out(tmp_path / "b", "train/cat", "train/dog", "val", count=2)
    write(tmp_path / "b/val.csv", f"image,label\n{first},dog\n{second},cat")
    dataset = read(tmp_path / "b")
    assert ([texts_of(dataset)[name] for name in (first, second)], dataset.problems) == (["dog", "cat"], [])


def test_a_column_of_numbers_does_not_win_over_class_folders(tmp_path):
    names = lay_out(tmp_path, "cat", "dog")
    write(tmp_path / "a.csv", "image,lens\n" + "\n".join(f"{name},{i % 3}" for i, name in enumerate(names)))
    with pytest.raises(InputError, match=r"data\.format=table or data\.format=folders"):
        read(tmp_path, "classification")
    write(tmp_path / "a.csv", "image,label\n" + "\n".join(f"{name},{i // 4}" for i, name in enumerate(names)))
    assert read(tmp_path).classes == ["cat", "dog"]


def test_one_stray_file_of_another_format_does_not_stop_the_run(tmp_path):
    for name in lay_out(tmp_path, "images", count=20):
        write((tmp_path / name).with_suffix(".txt"), "0 .5 .5 .2 .2")
    write(tmp_path / "images/p0_0.xml", voc([("cat", (1, 1, 9, 9))]))
    assert read(tmp_path).format == "yolo"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda names: {"tags.json": {name: i % 3 for i, name in enumerate(names)}}, "tags.json looks like labels"),
        (
            lambda names: {"a.csv": "photo,kind\n" + "\n".join(f"{n},k{i % 3}" for i, n in enumerate(names))},
            "data.columns",
        ),
        (lambda names: {f"{n[:-3]}txt": "Car" + " 1.5" * 14 for n in names}, "7 more looks like KITTI"),
        (lambda names: {f"{n}.json": {"objects": [{"classTitle": "x"}]} for n in names}, "Supervisely"),
        (
            lambda names: {
                "train.txt": "\n".join(f"{n} " + f"{i},2,30,40,5 " * (1 + i % 2) for i, n in enumerate(names))
            },
            "train.txt",
        ),
        (
            lambda names: {"list_eval_partition.txt": "\n".join(f"{n} {i % 3}" for i, n in enumerate(names))},
            "partition",
        ),
        (lambda names: {"annotations.txt": "\n".join(f"{n} 1 2 30 40 face" for n in names)}, "annotations.txt"),
        (lambda names: {"imagelabels.mat": ""}, "MATLAB"),
        (lambda names: {f"north/{i}.dcm": "" for i in range(3)}, "3 images of a kind that is not read"),
    ],
)
def test_unexplained_files_stop_the_run_until_they_are_waived(tmp_path, run, refused, files, cause):
    for name, content in files(lay_out(tmp_path, "north", "south")).items():
        write(tmp_path / name, content)
    message = refused("train", f"data.root={tmp_path}")
    assert cause in message and "data.strict=false" in message
    run("inspect", f"data.root={tmp_path}", "data.strict=false")


@pytest.mark.parametrize(
    "files",
    [
        lambda names: {"images.txt": "\n".join(f"{i} {name}" for i, name in enumerate(names, 1))},
        lambda names: {"train.txt": "\n".join(f"{name}, {i // 4}, 0" for i, name in enumerate(names))},
        lambda names: {"meta.json": json.dumps([{"file": n, "class": n[:3]} for n in names], indent=1)},
        lambda names: {"joint_anno.txt": "\n".join(f"{n} {n[:3]}{' dog' * (i == 3)}" for i, n in enumerate(names))},
        lambda names: {"history.jsonl": "epoch 1"},
        lambda names: {"LICENSE.txt": "\n".join(f"{name} by author {i}" for i, name in enumerate(names))},
        lambda names: {"sizes.csv": "file,width,url\n" + "\n".join(f"{n},{i},x{i}" for i, n in enumerate(names))},
        lambda names: {f"{name[:-3]}txt": "a photo of a pet" for name in names},
        lambda names: {f"{name[:-3]}{ending}": "" for name in names for ending in ("CR2", "HEIC")},
    ],
)
def test_files_that_say_nothing_against_the_folders_are_passed_over(tmp_path, files):
    for name, content in files(lay_out(tmp_path, "cat", "dog")).items():
        write(tmp_path / name, content)
    dataset = read(tmp_path)
    assert (dataset.classes, len(dataset.samples), dataset.problems) == (["cat", "dog"], 8, [])


def test_a_whole_folder_without_labels_is_not_taken_for_background(tmp_path):
    for name in lay_out(tmp_path, "images", "more")[:4]:
        write((tmp_path / name).with_suffix(".txt"), "0 .5 .5 .2 .2")
    assert "unexplained" in kinds(read(tmp_path))
    (tmp_path / "more").rename(tmp_path / "negatives")
    assert "unexplained" not in kinds(read(tmp_path))


def test_masks_and_other_views_are_no_classes(tmp_path):
    lay_out(tmp_path / "a", "rgb", "depth")
    for number, _ in enumerate(lay_out(tmp_path / "b", "scans")):
        save(tmp_path / f"b/drawn/{number}.png", np.tri(30, 40, number, np.uint8) * 255)
    for folder, cause in (("a", "two views"), ("b", "photos and their masks")):
        with pytest.raises(InputError, match=f"{cause}.*data.format=folders"):
            read(tmp_path / folder)
        assert len(read(tmp_path / folder, format="folders").classes) == 2


@pytest.mark.parametrize("fault", ["one class", "other classes", "no boxes", "some unreadable", "all unreadable"])
def test_inspect_gives_trains_verdict_and_still_reports(tmp_path, run, refused, fault):
    names = lay_out(tmp_path, "train/a", "train/b", "val/x" if fault == "other classes" else "val/a")
    if fault == "one class":
        write(tmp_path / "labels.csv", "image,label\n" + "\n".join(f"{name},cat" for name in names))
    for name in names if fault == "no boxes" else ():
        write((tmp_path / name).with_suffix(".xml"), voc([("cat", (1, 1, 9, 9))] * name.startswith("train")))
    for name in {"some unreadable": names[::4], "all unreadable": names}.get(fault, ()):
        write(tmp_path / name, "text")
    outcome = run("inspect", f"data.root={tmp_path}", status=2)
    assert outcome.err == refused("train", f"data.root={tmp_path}")
    assert (outcome.folder / "report.html").exists() and (outcome.folder / "dataset.json").exists()


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("classes.txt", "cat\n\ndog", r"classes\.txt, line 2 is blank"),
        ("data.yaml", "names: [cat, null]", r"data\.yaml gives class 1 no name"),
        ("data.yaml", "names:\n  0:\n  1: dog", r"data\.yaml gives class 0 no name"),
    ],
)
def test_empty_class_names_are_refused_with_their_place(tmp_path, file, text, cause):
    save(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "1 .5 .5 .2 .2")
    write(tmp_path / file, text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)
    write(tmp_path / "data.yaml", "names: [None, 'null']")
    assert read(tmp_path).classes == ["None", "null"]


@pytest.mark.parametrize("option", ["data.rename={a:}", "data.rename={a:null}", "data.classes=[a,,b]"])
def test_empty_names_in_options_are_refused(tmp_path, refused, option):
    lay_out(tmp_path, "a", "b")
    assert option.partition("=")[0] in refused("inspect", f"data.root={tmp_path}", option)


def test_predictions_settle_the_task(tmp_path, run):
    names = lay_out(tmp_path / "set", "images")
    write(tmp_path / "set/labels.csv", "image,label\n" + "\n".join(f"{name},{i % 2}" for i, name in enumerate(names)))
    for key, value, score in (("label", "1", "accuracy"), ("values", {"label": 1}, "mae")):
        file = write(tmp_path / "p.jsonl", "\n".join(json.dumps({"image": name, key: value}) for name in names))
        outcome = run("evaluate", f"data.root={tmp_path / 'set'}", f"predictions={file}", "split=all")
        assert outcome.json("metrics.json")["all"][score] == 0.5


@pytest.mark.parametrize(
    ("file", "header", "row"),
    [
        ("photographers.txt", "", "{name} {who}"),
        ("patients.txt", "", "{name} {number}"),
        ("results.csv", "image,label\n", "{name},{guess}"),
    ],
)
def test_a_side_file_about_every_image_does_not_replace_the_class_folders_unasked(tmp_path, file, header, row):
    images = lay_out(tmp_path, "cat", "dog")
    rows = (
        row.format(name=name, who="xy"[i % 2], number=i % 3, guess=("cat", "dog")[i > 0])
        for i, name in enumerate(images)
    )
    write(tmp_path / file, header + "\n".join(rows))
    with pytest.raises(InputError, match=r"data\.format=folders"):
        read(tmp_path)
    assert read(tmp_path, format="folders").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "note", ["{0} 1\n{1} 2\n{2} 2\nask about these", "{0} blurry\n{1} dark\n{2} blurry", "See {0} again\n{1} is new"]
)
def test_a_note_about_a_few_images_changes_nothing(tmp_path, note):
    write(tmp_path / "todo.txt", note.format(*lay_out(tmp_path, "cat", "dog", count=10)))
    dataset = read(tmp_path)
    assert dataset.classes == ["cat", "dog"] and "unexplained" not in kinds(dataset)


def test_a_list_that_could_count_from_0_or_1_is_asked_about(tmp_path):
    write(
        tmp_path / "train.txt", "\n".join(f"{name} {1 + i % 2}" for i, name in enumerate(lay_out(tmp_path, "images")))
    )
    write(tmp_path / "classes.txt", "cat\ndog\nbird")
    with pytest.raises(InputError, match="from 0 or from 1"):
        read(tmp_path)
