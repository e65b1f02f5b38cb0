import numpy as np
import pytest

from cv_pipeline.errors import InputError
from tests.helpers import kinds, read, save, voc, write


def lay_out(root, *names):
    for name in names:
        save(root / name)
    return root


def described(dataset):
    return {sample.name: (sample.split, dataset.classes[sample.target.index]) for sample in dataset.samples}


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{name}",
        "wrap/{split}/{name}",
        "{name}/{split}",
        "{split}/{name}/images",
        "{split}/{name}/day 1",
        "seg_{split}/seg_{split}/{name}",
        "{split}/{split}/{name}",
    ],
)
@pytest.mark.parametrize("val", ["val", "valid", "Validation", "dev"])
def test_layouts_give_the_same_data_set(tmp_path, pattern, val):
    splits = {"train": "train", val: "val", "test": "test"}
    expected = {
        f"{pattern.format(split=folder, name=name)}/a.jpg": (split, name)
        for folder, split in splits.items()
        for name in ("cat", "dog")
    }
    assert described(read(lay_out(tmp_path, *expected))) == expected


def test_clutter_is_no_class(tmp_path):
    lay_out(
        tmp_path,
        "cat/a.jpg",
        "dog/a.JPEG",
        "__MACOSX/cat/a.jpg",
        ".ipynb_checkpoints/a.jpg",
        "cat/._a.jpg",
        "cover.jpg",
    )
    write(tmp_path / "notes/readme.txt", "hello")
    write(tmp_path / "cat/Thumbs.db", "")
    lay_out(tmp_path, "runs/old/pictures/a.jpg")
    write(tmp_path / "runs/old/.cv-pipeline", "")
    dataset = read(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert [sample.name for sample in dataset.samples] == ["cat/a.jpg", "dog/a.JPEG"]


@pytest.mark.parametrize(
    "names", [["car", "train"], ["mask", "no_mask"], ["box", "label"], ["${x}", "007", "1.0", "NA", "no"]]
)
def test_classes_may_have_any_name(tmp_path, names):
    assert read(lay_out(tmp_path, *(f"{name}/{number}.png" for name in names for number in range(3)))).classes == names


def test_classes_match_by_name_when_a_split_lacks_one(tmp_path):
    dataset = read(lay_out(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg", "test/b/1.jpg"))
    assert described(dataset)["val/b/1.jpg"] == ("val", "b")


def test_links_are_followed_and_loops_end(tmp_path):
    lay_out(tmp_path, "set/cat/a.jpg", "elsewhere/a.jpg")
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/loop").symlink_to(tmp_path / "set")
    assert list(described(read(tmp_path / "set"))) == ["cat/a.jpg", "dog/a.jpg"]


def test_an_unlabelled_split_is_not_scored(tmp_path):
    dataset = read(
        lay_out(tmp_path, *(f"train/{name}/{n}.jpg" for name in "ab" for n in range(9)), "test/images/1.jpg")
    )
    assert (dataset.classes, list(dataset.splits), kinds(dataset)) == (
        ["a", "b"],
        ["train", "val"],
        ["unlabelled_split"],
    )


@pytest.mark.parametrize(
    "names",
    [
        ["images/a.jpg", "masks/b.png"],
        ["JPEGImages/a.jpg", "SegmentationClass/z.png"],
        ["a.jpg", "b.jpg"],
        ["only/a.jpg"],
        ["train/cat.0.jpg", "test1/0.jpg"],
    ],
)
def test_other_layouts_are_not_taken_for_class_folders(tmp_path, names):
    with pytest.raises(InputError, match="No labels found"):
        read(lay_out(tmp_path, *names))


def test_splits_that_share_no_class_are_refused(tmp_path, refused):
    lay_out(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/x/1.jpg", "test/a/1.jpg")
    assert "shares no class" in refused("train", f"data.root={tmp_path}")


def test_masks_with_unlike_names_are_no_class_but_plain_pictures_are(tmp_path):
    save(tmp_path / "a/photos/x_photo.png")
    save(tmp_path / "a/gtFine/x_labelIds.png", np.tri(30, 40, dtype=np.uint8))
    with pytest.raises(InputError, match="not named like"):
        read(tmp_path / "a")
    save(tmp_path / "b/busy/1.png")
    save(tmp_path / "b/blank/1.png", np.zeros((30, 40, 3), np.uint8))
    assert read(tmp_path / "b").classes == ["blank", "busy"]


def test_stray_label_files_do_not_take_over(tmp_path, refused):
    lay_out(tmp_path, *(f"{name}/{name}{number}.jpg" for name in ("cat", "dog") for number in range(4)))
    table = write(tmp_path / "metadata.csv", "filename,category\ncat0.jpg,indoor")
    assert "data.format=table or data.format=folders" in refused("train", f"data.root={tmp_path}")
    table.unlink()
    write(tmp_path / "cat/cat0.xml", voc([("cat", (1, 1, 9, 9))]))
    assert "7 images" in refused("train", f"data.root={tmp_path}")
    assert len(read(tmp_path, "classification").samples) == 8


def test_an_unknown_folder_beside_the_splits_is_no_class(tmp_path):
    dataset = read(
        lay_out(tmp_path, *(f"{split}/{name}/1.jpg" for split in ("train", "val", "holdout") for name in "ab"))
    )
    assert (dataset.classes, len(dataset.samples), kinds(dataset)) == (
        ["a", "b"],
        4,
        [*["missing_label"] * 2, "unexplained"],
    )


def test_lists_give_the_splits(tmp_path):
    lay_out(tmp_path, *(f"images/{name}/{number}.jpg" for name in "ab" for number in range(3)))
    for split, text in {
        "train": "a/0\nb/0",
        "val": "a/1.jpg 0\nb/1.jpg 1",
        "test": "images/a/2.jpg\nimages/b/2.jpg",
    }.items():
        write(tmp_path / f"meta/{split}.txt", text)
    assert [sample.split for sample in read(tmp_path).samples] == ["train", "val", "test"] * 2
