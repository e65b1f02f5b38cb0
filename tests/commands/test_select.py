import csv

import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline.ops.diversity import representatives
from tests.helpers import released_model, save, scenes

SKETCHES = "model.pretrained=false"


def chosen(outcome):
    with (outcome.folder / "to_label.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(5))
def test_each_cluster_gives_its_best_or_its_most_typical_row(seed):
    rng, kinds = np.random.default_rng(seed), np.repeat(np.arange(5), [60, 30, 10, 5, 3])
    features, merits = np.eye(20)[kinds] + rng.normal(0, 0.01, (len(kinds), 20)), rng.random(len(kinds))
    rows, sizes = representatives(features, 5, None, seed)
    assert kinds[rows].tolist() == [0, 1, 2, 3, 4] and sizes.tolist() == [60, 30, 10, 5, 3]
    rows, _ = representatives(features, 5, merits, seed)
    assert merits[rows].tolist() == sorted((merits[kinds == kind].max() for kind in range(5)), reverse=True)
    assert sorted(representatives(np.ones((4, 3)), 9, None, seed)[0]) == [0, 1, 2, 3]


def test_with_no_model_it_takes_one_of_each_picture_and_none_that_is_labelled(run, tmp_path, tiny):
    for number, scene in enumerate(scenes(6, seed=7)):
        save(tmp_path / f"={number}.png", scene)
        save(tmp_path / f"copies/{number}x.jpg", scene.resize((96, 96)), quality=92)
    save(tmp_path / "labelled.png", Image.open(min(tiny["classification"].rglob("*.jpg"))))
    (tmp_path / "broken.png").write_text("")
    outcome = run("predict", f"source={tmp_path}", "select=10", SKETCHES, f"data.root={tiny['classification']}")
    names = [row["image"].removeprefix("'=").removeprefix("copies/") for row in chosen(outcome)]
    assert sorted(name[0] for name in names) == list("012345") and "Chose 6 images of 14" in outcome.out
    assert "Skipped broken.png" in outcome.out
    assert Image.open(outcome.folder / "to_label.jpg").width > 600 and all(row["reason"] for row in chosen(outcome))


def test_with_a_model_it_takes_doubtful_images_that_it_has_not_seen(trained, run, tmp_path):
    model = trained("classification")
    for number, file in enumerate(sorted(model.root.rglob("train_*.jpg"))[::40]):
        save(tmp_path / f"seen {number}.png", Image.open(file))
    for number, scene in enumerate(scenes(40, seed=7)):
        save(tmp_path / f"new {number}.png", scene)
    outcome = run("predict", f"weights={model.weights}", f"source={tmp_path}", "select=4", SKETCHES, "save.labels=cvat")
    margins = {
        line["image"]: -np.diff([*line["scores"].values()])[0] for line in outcome.lines() if "new" in line["image"]
    }
    names = [row["image"] for row in chosen(outcome)]
    assert (
        len(names) == 4
        and names[0] == min(margins, key=margins.get)
        and {*names} <= {*sorted(margins, key=margins.get)[:12]}
    )
    text = (outcome.folder / "labels/annotations.xml").read_text()
    assert text.count("<tag") == 4 and sorted(file.name for file in (outcome.folder / "to_label").iterdir()) == sorted(
        names
    )


@pytest.mark.parametrize("name", ["detection", "segmentation", "multilabel", "two-classes", "regression"])
def test_each_task_gives_reasons_and_predicts_as_ever(run, tmp_path, name):
    for number, scene in enumerate(scenes(8, seed=7)):
        save(tmp_path / f"{number}.png", scene)
    outcome = run("predict", f"weights={released_model(name)}", f"source={tmp_path}", "select=3", SKETCHES)
    rows = chosen(outcome)
    assert len(rows) == 3 and all(("; " in row["reason"]) == (name != "regression") for row in rows)
    assert outcome.lines() == run("predict", f"weights={released_model(name)}", f"source={tmp_path}").lines()
    assert name == "regression" or 1 >= float(rows[0]["uncertainty"]) >= float(rows[2]["uncertainty"]) >= 0


def test_options_that_need_a_model_say_so(refused, tmp_path):
    save(tmp_path / "a.png")
    assert "save.labels needs a model" in refused("predict", f"source={tmp_path}", "select=1", "save.labels=coco")
    with pytest.raises(cv_pipeline.InputError, match="encoder for select"):
        cv_pipeline.predict(released_model("regression"), SKETCHES, source=tmp_path)
