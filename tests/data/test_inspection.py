"""Reading good and bad parts for task=anomaly."""

from collections import Counter

import numpy as np
import pytest

from cv_pipeline.data.formats.good_class import named_good
from cv_pipeline.errors import InputError
from cv_pipeline.targets import VOID
from tests.helpers import kinds, read, save, voc, write


def fill(root, **counts):
    """Two underscores in a name are a slash."""
    for folder, count in counts.items():
        for number in range(count):
            save(root / folder.replace("__", "/") / f"{number:03}.png")


def spot(value=255):
    mask = np.zeros((30, 40), np.uint8)
    mask[5:9, 10:15] = value
    return mask


def held(dataset):
    return Counter((sample.split, sample.target.text(dataset.classes)) for sample in dataset.samples)


@pytest.mark.parametrize(
    ("names", "good"),
    [
        ("OK NOK not_ok", "OK"),
        ("MT_Free MT_Crack MT_Fray", "MT_Free"),
        ("ok_front def_front", "ok_front"),
        ("0_normal 1_abnormal", "0_normal"),
        ("no_good Good", "Good"),
        ("non-defective defective", "non-defective"),
        ("good ok bad", "good ok"),
        ("free_range caged", ""),
        ("positive negative", ""),
    ],
)
def test_the_good_class_is_told_by_its_name(names, good):
    assert named_good(names.split()) == good.split()


def test_mvtecs_test_split_stays_and_validation_comes_from_the_good_images(tmp_path):
    fill(tmp_path, bottle__train__good=30, bottle__test__good=4, bottle__test__crack=3, bottle__test__dent=2)
    for name in ("crack/000", "crack/001", "crack/002", "dent/000"):
        save(tmp_path / f"bottle/ground_truth/{name}_mask.png", spot())
    dataset = read(tmp_path, "anomaly")
    counts = held(dataset)
    assert counts.pop(("train", "good")) + counts.pop(("val", "good")) == 30 and not dataset.problems
    assert counts == {("test", "good"): 4, ("test", "crack"): 3, ("test", "dent"): 2}
    pixels = {one.name.removeprefix("bottle/test/"): one.target.pixels() for one in dataset.splits["test"]}
    assert np.array_equal(pixels["dent/000.png"], spot(1)) and not pixels["good/000.png"].any()
    assert (pixels["dent/001.png"] == VOID).all()


@pytest.mark.parametrize("root", [".", "candle"])
def test_visa_brings_its_splits_and_its_kinds_of_defect(tmp_path, root):
    splits, labels = ["object,split,label,image,mask"], ["image,label,mask"]
    for number in range(24):
        is_bad = number >= 20
        image = f"candle/Data/Images/{'Anomaly' if is_bad else 'Normal'}/{number:03}.JPG"
        mask = f"candle/Data/Masks/Anomaly/{number:03}.png" * is_bad
        save(tmp_path / image)
        if is_bad:
            save(tmp_path / mask, spot(number - 19))
        splits.append(
            f"candle,{'test' if number >= 17 else 'train'},{'anomaly' if is_bad else 'normal'},{image},{mask}"
        )
        labels.append(f"""{image},{'"wax melted,weird wick"' if is_bad else "normal"},{mask}""")
    write(tmp_path / "split_csv/1cls.csv", "\n".join(splits))
    write(tmp_path / "candle/image_anno.csv", "\n".join(labels))
    dataset = read(tmp_path / root, "anomaly")
    assert Counter(one.target.kinds for one in dataset.splits["test"]) == {(): 3, ("wax melted", "weird wick"): 4}
    assert all(np.array_equal(one.target.pixels(), spot(1)) for one in dataset.samples if one.target.is_bad)
    assert not dataset.problems


@pytest.mark.parametrize("layout", [{"": 20}, {"photos": 20}, {"train": 20}, {"train__good": 20}])
def test_one_folder_is_all_good(tmp_path, layout):
    fill(tmp_path, **layout)
    assert set(held(read(tmp_path, "anomaly"))) == {("train", "good"), ("val", "good"), ("test", "good")}


def test_a_test_folder_without_labels_is_not_taken_for_good(tmp_path):
    fill(tmp_path, train=20, test=5)
    dataset = read(tmp_path, "anomaly")
    assert "test" not in dataset.splits and kinds(dataset) == ["unlabelled_split"]
    fill(tmp_path / "other", train=20, test__OK=2, test__NG=3)
    assert held(read(tmp_path / "other", "anomaly"))["test", "NG"] == 3


def test_an_unclear_good_class_is_a_message_that_names_the_option(tmp_path):
    fill(tmp_path, a=20, b=20, c=4)
    with pytest.raises(InputError, match=r"Which of a, b, c .* data\.good="):
        read(tmp_path, "anomaly")
    with pytest.raises(InputError, match=r"data\.good names d"):
        read(tmp_path, "anomaly", good="d")
    assert {text for _, text in held(read(tmp_path, "anomaly", good="b", drop=["c"]))} == {"good", "a"}
    assert {text for _, text in held(read(tmp_path, "anomaly", rename={"a": "ok", "b": "ok"}))} == {"good", "c"}
    assert {text for _, text in held(read(tmp_path, "anomaly", good="all"))} == {"good"}


@pytest.mark.parametrize("seed", range(3))
def test_bad_images_are_never_trained_on_and_their_parts_stay_whole(tmp_path, seed):
    fill(tmp_path, good=60, bad=40)
    dataset = read(tmp_path, "anomaly", split_seed=seed, groups=r"(\w+/\d\d)")
    assert len({(one.group, one.split) for one in dataset.samples}) == 10
    assert {split for split, text in held(dataset) if text == "bad"} == {"val", "test"}


def test_bad_images_in_a_training_folder_leave_its_test_split_alone(tmp_path):
    fill(tmp_path, train__ok=20, train__scratch=6, test__ok=3, test__scratch=2)
    counts = held(read(tmp_path, "anomaly"))
    assert (counts["train", "scratch"], counts["val", "scratch"], counts["test", "scratch"]) == (0, 6, 2)


@pytest.mark.parametrize("labels", ["boxes", "masks", "table"])
def test_any_labels_of_defects_tell_the_bad_images(tmp_path, labels):
    fill(tmp_path, images=20)
    for number in range(20):
        if labels == "boxes":
            write(tmp_path / f"Annotations/{number:03}.xml", voc([("dent", (2, 2, 9, 9))] * (number < 4)))
        elif labels == "masks":
            save(tmp_path / f"masks/{number:03}.png", spot(255 * (number < 4)))
    if labels == "table":
        write(
            tmp_path / "labels.csv",
            "image,label\n" + "".join(f"{i:03}.png,{'dent' if i < 4 else 'ok'}\n" for i in range(20)),
        )
    dataset = read(tmp_path, "anomaly")
    assert [one.target.is_bad for one in dataset.samples] == [True] * 4 + [False] * 16
