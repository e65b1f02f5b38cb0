"""Data sets that have grown by batches, from several tools."""

import json

import pytest

from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, read, save, texts_of, voc, write

NAMING = {
    "labels/data.yaml": lambda names: f"names: [{', '.join(names)}]",
    "data.yaml": lambda names: f"names: [{', '.join(names)}]",
    "labels/classes.txt": "\n".join,
}


@pytest.mark.parametrize("first", NAMING)
@pytest.mark.parametrize("second", NAMING)
def test_each_yolo_batch_numbers_its_classes_in_its_own_way(tmp_path, first, second):
    for batch, file, names in (("a", first, ["cat", "dog"]), ("b", second, ["owl", "dog", "cat"])):
        write(tmp_path / batch / file, NAMING[file](names))
        for number in range(6):
            save(tmp_path / f"{batch}/images/{number}.jpg")
            write(tmp_path / f"{batch}/labels/{number}.txt", f"{names.index('cat')} 0.5 0.5 0.5 0.5")
    dataset = read(tmp_path)
    assert dataset.classes == ["cat", "dog", "owl"]
    assert [label for boxes in boxes_of(dataset).values() for label, _ in boxes] == ["cat"] * 12
    if first == second:
        write(tmp_path / first.rpartition("/")[2], NAMING[first](["dog", "cat", "owl"]))
        with pytest.raises(InputError, match="name the classes differently"):
            read(tmp_path)


def coco(names, label):
    return json.dumps(
        {
            "images": [{"id": i, "file_name": name, "width": 100, "height": 60} for i, name in enumerate(names)],
            "annotations": [
                {"id": i, "image_id": i, "category_id": 1, "bbox": [i, 0, 9, 9]} for i in range(len(names))
            ],
            "categories": [{"id": 1, "name": label}],
        }
    )


def test_formats_for_different_images_are_joined_if_they_share_a_class(tmp_path):
    for number in range(12):
        save(tmp_path / f"{number}.jpg", size=(100, 60))
    for number in range(6):
        write(tmp_path / f"{number}.xml", voc([("cat", (0, 0, 20, 20))], (100, 60)))
    later = [f"{number}.jpg" for number in range(6, 12)]
    write(tmp_path / "annotations.json", coco(later, "cat"))
    assert [len(boxes) for boxes in boxes_of(read(tmp_path)).values()] == [1] * 12
    write(tmp_path / "annotations.json", coco(later, "crack"))
    with pytest.raises(InputError, match="several formats"):
        read(tmp_path)


def test_a_chosen_batch_joins_class_folders_and_is_no_class(tmp_path):
    for number in range(6):
        for name in ("cat", "dog"):
            save(tmp_path / f"{name}/{name}{number}.jpg")
        save(tmp_path / f"second/to_label/{number}.jpg")
        labels = {"shapes": [], "flags": {"cat": number < 2, "dog": number >= 2}, "imagePath": f"{number}.jpg"}
        write(tmp_path / f"second/labels/{number}.json", json.dumps(labels))
    assert sorted(texts_of(read(tmp_path)).values()) == ["cat"] * 8 + ["dog"] * 10


def test_a_whole_path_wins_over_a_namesake_further_down(tmp_path):
    names = [f"{folder}{number}.jpg" for folder in ("", "sub/") for number in range(4)]
    for name in names:
        save(tmp_path / name, size=(100, 60))
    write(tmp_path / "labels/annotations.json", coco(names, "cat"))
    assert {name: boxes[0][1][0] for name, boxes in boxes_of(read(tmp_path)).items()} == {
        name: left for left, name in enumerate(names)
    }
