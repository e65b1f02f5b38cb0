import csv
import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cv_pipeline.catalogue import TASKS
from tests.helpers import save, started, voc, write


def main_scores(metrics, task):
    return {name: metrics["test"][name] for name in (TASKS[task].scorer.headline, "precision", "recall", "images")}


def perfect_lines(root, prefix=""):
    return [
        {"image": prefix + path.relative_to(root).as_posix(), "label": path.parent.name}
        for path in sorted(root.glob("*/*/*"))
    ]


def write_lines(path, records):
    return write(path, "\ufeff" + "\r\n\r\n".join(map(json.dumps, records)))


def test_a_model_scores_as_it_did_in_its_run(trained, run, task):
    model = trained(task)
    metrics = run("evaluate", f"data.root={model.root}", f"weights={model.weights}").json("metrics.json")
    assert main_scores(metrics, task) == main_scores(model.metrics, task)
    assert metrics["test"]["confusion"] == model.metrics["test"]["confusion"]
    low, high = metrics["test"]["intervals"][TASKS[task].scorer.headline]
    assert low < metrics["test"][TASKS[task].scorer.headline] < high


def test_predicting_and_then_evaluating_gives_the_runs_scores(trained, run, task):
    model = trained(task)
    source = model.root / ("images/test" if task == "segmentation" else "test")

    def scores(*options):
        predicted = (
            run("predict", f"weights={model.weights}", f"source={source}", *options).folder / "predictions.jsonl"
        )
        return run("evaluate", f"data.root={model.root}", f"predictions={predicted}").json("metrics.json")["test"]

    found, expected = scores(), model.metrics["test"]
    assert (found["precision"], found["recall"], found["confusion"]) == (
        expected["precision"],
        expected["recall"],
        expected["confusion"],
    )
    assert (scores("threshold=0.001") if task == "detection" else found)[TASKS[task].scorer.headline] == expected[
        TASKS[task].scorer.headline
    ]


def test_coco_results_carry_the_data_sets_ids_both_ways(trained, run):
    model = trained("detection")
    options = [f"weights={model.weights}", f"source={model.root / 'test'}", "save.coco=true", "threshold=0.001"]
    assert run("predict", *options).json("coco_results.json")[0]["image_id"] == "test_0000.jpg"
    results = run("predict", *options, f"data.root={model.root}").folder / "coco_results.json"
    truth = COCO(model.root / "annotations/instances_test.json")
    official = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    official.evaluate()
    official.accumulate()
    official.summarize()
    ours = run("evaluate", f"data.root={model.root}", f"predictions={results}").json("metrics.json")["test"]["map"]
    assert ours == pytest.approx(official.stats[0], abs=1e-6) == pytest.approx(model.metrics["test"]["map"], abs=1e-6)


def test_one_threshold_moves_precision_and_recall_but_not_map(trained, run):
    model = trained("detection")
    own = model.metrics["test"]
    low = run("evaluate", f"data.root={model.root}", f"weights={model.weights}", "threshold=0.01").json("metrics.json")[
        "test"
    ]
    assert low["map"] == own["map"] and low["precision"] < own["precision"] and low["recall"] > own["recall"]


def test_classes_match_by_name_on_another_data_set(tmp_path, trained, run, refused):
    model = trained("classification")
    for old, new in {"star": "star", "ring": "ring", "disc": "a coin"}.items():
        shutil.copytree(model.root / "test" / old, tmp_path / new)
    scores = run("evaluate", f"data.root={tmp_path}", f"weights={model.weights}", "split=all").json("metrics.json")[
        "all"
    ]
    assert (
        scores["images"] == 150
        and scores["per_class"]["a coin"]["recall"] == 0
        and scores["per_class"]["disc"]["recall"] is None
    )
    assert scores["per_class"]["star"]["recall"] == model.metrics["test"]["per_class"]["star"]["recall"]
    (tmp_path / "star").rename(tmp_path / "x")
    (tmp_path / "ring").rename(tmp_path / "y")
    assert "share no name" in refused("evaluate", f"data.root={tmp_path}", f"weights={model.weights}")


def test_mask_classes_match_by_name_too(tmp_path, trained, run):
    model = trained("segmentation")
    root = shutil.copytree(model.root, tmp_path / "set")
    names = (root / "classes.txt").read_text().split()
    write(root / "classes.txt", "\n".join(f"{value} {name}" for value, name in reversed(list(enumerate(names)))))
    outcome = run("evaluate", f"data.root={root}", f"weights={model.weights}")
    assert outcome.json("dataset.json")["classes"] == names[::-1]
    assert outcome.json("metrics.json")["test"]["per_class"] == model.metrics["test"]["per_class"]


def test_a_model_remembers_the_split_that_it_was_trained_with(tiny, quick, run):
    root = f"data.root={tiny['classification'] / 'train'}"
    first = quick("classification", root, "data.split_seed=7").folder
    second = run("evaluate", root, f"weights={first / 'model.safetensors'}").folder
    assert (first / "splits.csv").read_text() == (second / "splits.csv").read_text()


def test_two_models_are_compared(trained, quick, run):
    model, untrained = trained("detection"), quick("detection").folder / "model.safetensors"
    for other, verdict in ((untrained, True), (model.weights, False)):
        outcome = run("evaluate", f"data.root={model.root}", f"weights={model.weights}", f"against={other}")
        assert outcome.json("metrics.json")["test"]["difference"]["map"]["beyond_noise"] is verdict


def test_changed_labels_are_the_top_suspects(tmp_path, trained, run):
    model = trained("classification")
    root = shutil.copytree(model.root / "val", tmp_path / "val")
    files = sorted(root.glob("*/*"))
    for number in range(0, 300, 20):
        files[number].rename(files[(number + 100) % 300].with_name(f"changed{number}.jpg"))
    with (
        run("evaluate", f"data.root={tmp_path}", f"weights={model.weights}", "split=val").folder / "suspects.csv"
    ).open() as file:
        assert sum("changed" in row["image"] for row in list(csv.DictReader(file))[:15]) >= 12


def test_the_score_without_training_copies_is_shown(tmp_path, tiny, run):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    shutil.copy(min(root.glob("train/disc/*")), root / "test/disc/copy.jpg")
    lines = [line | {"label": "star"} if "copy" in line["image"] else line for line in perfect_lines(root)]
    scores = run("evaluate", f"data.root={root}", f"predictions={write_lines(tmp_path / 'p.jsonl', lines)}").json(
        "metrics.json"
    )["test"]
    assert (scores["accuracy"], scores["without_training_copies"]) == (18 / 19, {"accuracy": 1, "images": 18})


@pytest.mark.parametrize("prefix", ["", "./", "classification/", "/else/where/", "D:\\sets\\"])
def test_predictions_may_name_images_in_many_ways(tmp_path, tiny, run, prefix):
    file = write_lines(tmp_path / "p.jsonl", perfect_lines(tiny["classification"], prefix))
    assert (
        run("evaluate", f"data.root={tiny['classification']}", f"predictions={file}").json("metrics.json")["test"][
            "accuracy"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: lines[1:], "no prediction for 1 of the 18"),
        (lambda lines: [*lines, lines[0]], "already"),
        (lambda lines: [lines[0] | {"label": "dog"}, *lines[1:]], "unknown label 'dog'"),
        (lambda lines: [{"image": lines[0]["image"]}, *lines[1:]], "line 1 lacks 'label'"),
        (lambda lines: [7, *lines], "line 1"),
        (lambda lines: [lines[0] | {"scores": {"disc": float("nan")}}, *lines[1:]], "finite"),
        (lambda lines: [lines[0] | {"scores": {"disc": -3.1}}, *lines[1:]], "logits"),
    ],
)
def test_faulty_predictions_are_refused(tmp_path, tiny, refused, change, cause):
    file = write_lines(tmp_path / "p.jsonl", change(perfect_lines(tiny["classification"])))
    assert cause in refused("evaluate", f"data.root={tiny['classification']}", f"predictions={file}")


def test_an_ambiguous_name_and_a_mask_of_the_wrong_size_are_refused(tmp_path, tiny, refused):
    for name in "ab":
        save(tmp_path / f"set/test/{name}/1.jpg")
    file = write_lines(tmp_path / "p.jsonl", [{"image": "1.jpg", "label": "a"}])
    assert "could be test/a/1.jpg, test/b/1.jpg" in refused(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={file}"
    )
    save(tmp_path / "m.png", np.zeros((32, 32), np.uint8))
    write_lines(file, [{"image": path.name, "mask": "m.png"} for path in tiny["segmentation"].glob("images/test/*")])
    assert "(32, 32)" in refused("evaluate", f"data.root={tiny['segmentation']}", f"predictions={file}")


def test_scoring_a_predictions_file_does_not_import_torch(tmp_path, tiny):
    file = write_lines(tmp_path / "p.jsonl", perfect_lines(tiny["classification"]))
    options = f"data.root={tiny['classification']}", f"predictions={file}"
    with started("evaluate", *options, launcher=("-X", "importtime", "-m", "cv_pipeline")) as process:
        imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0 and "scipy" in imported and "torch" not in imported


def test_excluded_images_are_counted_and_scored_beside_the_headline(tmp_path, tiny, quick, run, task):
    plain = quick(task)
    with (plain.folder / "splits.csv").open() as file:
        held_out = [row["image"] for row in csv.DictReader(file) if row["split"] == "test"]
    exclude = f"data.exclude={write(tmp_path / 'hard.txt', chr(10).join(held_out[::3]))}"
    headline = TASKS[task].scorer.headline
    expected = {headline: pytest.approx(plain.json("metrics.json")["test"][headline], abs=1e-4), "images": 18}
    weights = f"weights={plain.folder / 'model.safetensors'}"
    for outcome in (quick(task, exclude), run("evaluate", f"data.root={tiny[task]}", weights, exclude)):
        scores = outcome.json("metrics.json")["test"]
        assert (scores["images"], scores["with_excluded"]) == (12, expected)
        assert outcome.json("dataset.json")["excluded"] == {"test": 6} and "leaves out 6 test" in outcome.out


def test_excluding_images_moves_no_other(tmp_path, tiny, run):
    root = f"data.root={tiny['classification'] / 'train'}"
    before = (run("inspect", root).folder / "splits.csv").read_text().splitlines()
    hard = [line for line in before if line.endswith(",test")][1:]
    exclude = write(tmp_path / "hard.csv", "\n".join([before[0], *hard]))
    after = (run("inspect", root, f"data.exclude={exclude}").folder / "splits.csv").read_text().splitlines()
    assert hard and after == [line for line in before if line not in hard]


def boxes_file(tmp_path, *boxes):
    """For one image with one cat, in a data set that has dogs too."""
    for split, name in (("train", "dog"), ("test", "cat")):
        save(tmp_path / f"set/{split}/a.png")
        write(tmp_path / f"set/{split}/a.xml", voc([(name, (1, 1, 20, 20))], file_name="a.png"))
    found = [dict(zip(("label", "box", "score"), box, strict=True)) for box in boxes]
    file = write_lines(tmp_path / "p.jsonl", [{"image": "test/a.png", "boxes": found}])
    return f"data.root={tmp_path / 'set'}", f"predictions={file}"


def test_false_boxes_of_an_absent_class_count_and_a_cut_file_is_named(tmp_path, run):
    right, false = ("cat", [0, 0, 20, 20], 0.9), ("dog", [22, 2, 30, 9], 0.4)
    outcome = run("evaluate", *boxes_file(tmp_path, right, false, false))
    scores = outcome.json("metrics.json")["test"]
    assert [scores[name] for name in ("map", "precision", "recall", "f1")] == pytest.approx([1, 0.5, 1, 0.5])
    assert scores["false_boxes_outside_map"] == 2 and "mAP leaves out 2 false boxes" in outcome.out
    assert "scores under 0.40" in scores["notes"][0] and "threshold=0.001" in outcome.out
    assert "threshold=" not in run("evaluate", *boxes_file(tmp_path, right, (*false[:2], 0.002))).out
    assert "beyond their image" in run("evaluate", *boxes_file(tmp_path, ("cat", [0, 0, 320, 320], 1))).out


@pytest.mark.parametrize(
    ("box", "score", "cause"),
    [
        ([0, 0, 0.5, 0.66], 0.9, "fractions of the image"),
        ([0, 0, 20, 20], 4.2, "logits or percentages"),
        ([0, 0, 20, 10**400], 0.9, "too large"),
    ],
)
def test_boxes_and_scores_in_other_units_are_named(tmp_path, refused, box, score, cause):
    assert cause in refused("evaluate", *boxes_file(tmp_path, ("cat", box, score)))
