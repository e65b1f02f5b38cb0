import csv
import json
import shutil
from unicodedata import normalize

import numpy as np
import pytest

from cv_pipeline.errors import InputError
from cv_pipeline.targets import VOID
from tests.helpers import boxes_of, read, save, texts_of, voc, write

HEADER = "split,image,label,prediction,confidence,x0,y0,x1,y1,correction"


def corrected(root, *rows, header=HEADER, task=None):
    return read(root, task, corrections=write(root.parent / "fixed.csv", "\n".join([header, *rows])))


@pytest.fixture
def classes(tmp_path):
    for name in ("007", "cat", "keep"):
        for number in range(8):
            save(tmp_path / f"data/{name}/{name}{number}.png")
    return tmp_path / "data"


def test_classes_are_corrected_in_any_order_and_no_image_changes_its_split(classes):
    rows = [
        "train,cat/cat0.png,007,keep,,,,,,Accept",
        "train,cat/cat0.png,cat,,,,,,,7",
        "val,cat/cat1.png,cat,007,,,,,,keep",
    ]
    before, after = read(classes), corrected(classes, *rows, "val,cat/cat2.png,cat,007,0.9,,,,,")
    assert texts_of(after).items() - texts_of(before).items() == {("cat/cat0.png", "keep"), ("cat/cat1.png", "keep")}
    assert [one.split for one in after.samples] == [one.split for one in before.samples]
    assert texts_of(corrected(classes, "cat3.png;007", header="Image;Correction"))["cat/cat3.png"] == "007"
    assert "no longer has" in corrected(classes, "val,cat/cat1.png,007,keep,,,,,,accept").remarks[-1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("val,cat/cat0.png,cat,007,,,,,,dgo", "line 2: the correction 'dgo' is not understood"),
        ("val,cat/none.png,cat,007,,,,,,accept", "no image cat/none.png"),
        ("val,cat/cat0.png,cat,,,,,,,accept", "no prediction"),
        ("val,cat/cat0.png,dog,007,,,,,,accept", "'dog' is not among"),
    ],
)
def test_a_row_that_cannot_be_followed_is_named(classes, row, message):
    with pytest.raises(InputError, match=message):
        corrected(classes, row)


def test_boxes_are_added_renamed_moved_removed_and_ignored(tmp_path):
    for number in range(8):
        save(tmp_path / f"data/{number}.jpg", size=(100, 60))
        write(tmp_path / f"data/{number}.xml", voc([("a", (0, 0, 20, 20)), ("b", (30, 0, 50, 20))], (100, 60)))
    rows = [",0.jpg,,b,,60,30,90,50,accept"] * 2 + [",1.jpg,a,b,,1,1,21,21,accept", ",2.jpg,b,b,,35,0,60,20,accept"]
    rows += [
        ",3.jpg,b,,,30,0,50,20,accept",
        ",4.jpg,a,b,,0,0,20,20,remove",
        ",5.jpg,a,b,,0,0,20,20,ignore",
        ",6.jpg,a,b,,0,0,20,20,keep",
    ]
    dataset, a, b = corrected(tmp_path / "data", *rows), ("a", [0, 0, 20, 20]), ("b", [30, 0, 50, 20])
    assert list(boxes_of(dataset).values()) == [
        [a, b, ("b", [60, 30, 90, 50])], [("b", a[1]), b], [a, ("b", [35, 0, 60, 20])], [a], [b], [a, b], [a, b], [a, b]
    ]  # fmt: skip
    assert dataset.samples[5].target.ignored.tolist() == [True, False]
    assert [one.original is not None for one in dataset.samples] == [True] * 6 + [False] * 2


def test_a_doubted_class_of_a_mask_becomes_void(tiny, tmp_path):
    shutil.copytree(tiny["segmentation"], root := tmp_path / "data")
    sample = (dataset := read(root)).samples[0]
    index = max(sample.target.counts())
    after = corrected(root, f",{sample.name},{dataset.classes[index]},,,,,,,ignore").samples[0].target.pixels()
    assert np.array_equal(after, np.where(sample.target.pixels() == index, VOID, sample.target.pixels()))


def test_a_runs_own_file_goes_back_in_and_the_original_score_stays_in_sight(trained, run, tmp_path):
    model = trained("classification")
    with (model.folder / "suspects.csv").open() as file:
        header, *rows = csv.reader(file)
    assert {row[0] for row in rows} == {"train", "val", "test"}
    accepted = [row for row in rows if row[0] == "test"][:3]
    with (tmp_path / "fixed.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:-1], "accept" * (row in accepted)] for row in rows)])
    path, before = tmp_path / "fixed.csv", model.metrics["test"]
    for _ in range(2):
        outcome = run("evaluate", f"data.root={model.root}", f"weights={model.weights}", f"data.corrections={path}")
        scores, path = outcome.json("metrics.json")["test"], outcome.folder / "suspects.csv"
        assert scores["accuracy"] == pytest.approx(before["accuracy"] + 3 / before["images"])
        assert scores["with_original_labels"]["accuracy"] == pytest.approx(before["accuracy"])
        assert json.loads((outcome.folder / "dataset.json").read_text())["corrected"] == {
            "train": 0,
            "val": 0,
            "test": 3,
        }


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_and_spaces_may_be_spelt_either_way(tmp_path, on_disk, in_table):
    for name in ("crème brûlée", "tea"):
        for number in range(12):
            save(tmp_path / normalize(on_disk, f"data/{name}/café{number}.png"))
    row = normalize(in_table, "tea/café0.png,crème\N{NO-BREAK SPACE}brûlée\ncrème brûlée/café1.png,tea")
    texts = texts_of(corrected(tmp_path / "data", row, header="image,correction"))
    assert texts[normalize(on_disk, "tea/café0.png")] == "crème brûlée"
    assert texts[normalize(on_disk, "crème brûlée/café1.png")] == "tea"


def test_without_the_old_label_a_box_is_not_added_by_guesswork(tiny, tmp_path):
    with pytest.raises(InputError, match="the column `label`"):
        read(tiny["detection"], corrections=write(tmp_path / "a.csv", "image,x0,y0,x1,y1,correction\n"))


def test_a_row_about_an_image_that_has_moved_is_passed_over(classes):
    dataset = corrected(classes, "007/gone.png,cat", "cat/cat0.png,007", header="image,correction")
    assert texts_of(dataset)["cat/cat0.png"] == "007" and "no image 007/gone.png" in dataset.remarks[-1]
    assert "has nothing in" in corrected(classes, "cat/cat0.png,", header="image,correction").remarks[-1]
    with pytest.raises(InputError, match="Save it as CSV"):
        read(classes, corrections=write(classes.parent / "fixed.xlsx", "PK"))
