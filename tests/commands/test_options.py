"""Each option takes effect, or is refused."""

import json

import numpy as np
import pytest

from cv_pipeline.build.option_uses import USES
from cv_pipeline.build.usage import use_of
from cv_pipeline.config.sections import OPTIONS
from tests.helpers import save, write


def test_every_option_says_where_it_applies():
    leaves = [key for key, option in OPTIONS.items() if not option.section]
    assert [key for key in leaves if use_of(key) is None] == [] and USES.keys() <= OPTIONS.keys()


@pytest.mark.parametrize(
    "option",
    [
        *("scoring.min_recall=0.9", "scoring.min_precision=0.9", "scoring.positive=disc", "threshold=0.3", "split=val"),
        *("against=x", "source=x", "save.csv=true", "sweep.trials=3", "scoring.iou=[0.7]", "model.nms_iou=0.5"),
        *("model.depth=3", "model.min_stride=8", "data.classes=[a,b]", "data.void=[0]", "data.val_share=0.3"),
        *("data.split_seed=3", "data.delimiter=;", "data.download=voc"),
    ],
)
def test_a_classifier_of_several_classes_refuses_what_it_would_ignore(refused, small, option):
    assert f"{option.partition('=')[0]} has no effect" in refused("train", *small["classification"], option)


@pytest.mark.parametrize(
    ("verb", "option"),
    [
        *(("evaluate", one) for one in ("data.size=96", "data.crop=64", "metrics.a=b.C", "logger=wandb", "loss=focal")),
        *(("predict", one) for one in ("scoring.min_recall=1", "data.size=96", "data.root=x", "task=segmentation")),
        *(("export", one) for one in ("data.size=96", "model=heavy", "trainer.max_epochs=3", "experiment=overhead")),
    ],
)
def test_other_verbs_refuse_what_they_would_ignore(trained, refused, verb, option):
    model = trained("detection")
    place = f"data.root={model.root}" if verb == "evaluate" else f"source={model.root / 'test'}"
    assert f"{option.partition('=')[0]} has no effect" in refused(verb, f"weights={model.weights}", place, option)


def test_what_holds_anyway_is_accepted_and_inspect_shows_the_input(tiny, run, refused, tmp_path):
    root = f"data.root={tiny['detection']}"
    harmless = "logger=none", "trainer=cpu", "seed=3", "split=test", "report.inside=false"
    assert "Input: 32×32" in run("inspect", root, "data.size=32", *harmless).out
    assert "holds no config.yaml" in refused("inspect", "--config-path", tmp_path)


def test_a_config_group_beside_a_runs_config_is_refused_with_the_way_to_change_it(trained, refused):
    assert "augment.KEY=VALUE" in refused(
        "train", "--config-path", trained("detection").weights.parent, "augment=strong"
    )


def test_evaluate_chooses_thresholds_again_and_saves_them(trained, run):
    model = trained("detection")
    root, own = f"data.root={model.root}", model.metrics["test"]
    outcome = run(
        "evaluate", root, f"weights={model.weights}", "scoring.min_recall=1.0", "data.size=64", "save.csv=true"
    )
    scores = outcome.json("metrics.json")["test"]
    assert scores["recall"] > own["recall"] and scores["precision"] < own["precision"] and scores["map"] == own["map"]
    boxes = len((outcome.folder / "predictions.csv").read_text().splitlines()) - 1
    # Those on ignore regions are in no score.
    assert 0 <= boxes - np.array(scores["confusion"]["matrix"])[:, :-1].sum() < 0.02 * boxes
    again = run("evaluate", root, f"weights={outcome.folder / 'model.safetensors'}").json("metrics.json")["test"]
    assert again["confusion"] == scores["confusion"]


def test_a_file_of_two_classes_gets_a_threshold_from_its_validation_lines(tmp_path, run):
    lines = []
    for split in ("val", "test"):
        for number, score in enumerate((0.05, 0.1, 0.2, 0.9)):
            save(tmp_path / "set" / (name := f"{split}/{'ab'[number // 2]}/{number}.png"))
            lines.append(
                json.dumps({"image": name, "label": "ab"[score > 0.5], "scores": {"a": 1 - score, "b": score}})
            )
    options = f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"
    assert run("evaluate", *options).json("metrics.json")["test"]["accuracy"] == 0.75
    scores = run("evaluate", *options, "scoring.min_recall=1", "scoring.positive=b").json("metrics.json")["test"]
    assert scores["accuracy"] == 1 and scores["per_class"]["b"]["threshold"] == pytest.approx(0.15)


def test_predict_takes_box_options_and_class_edits(trained, run, refused):
    model = trained("detection")
    options = f"weights={model.weights}", f"source={model.root / 'test'}/test_000*"

    def labels(*more):
        return [[box["label"] for box in line["boxes"]] for line in run("predict", *options, *more).lines()]

    plain = labels()
    assert max(map(len, plain)) > 1 == max(map(len, labels("model.max_boxes=1")))
    assert sum(map(len, labels("model.nms_iou=1"))) > sum(map(len, plain))
    edited = [[{"ring": "disc"}.get(name, name) for name in names if name != "star"] for names in plain]
    assert labels("data.rename={ring:disc}", "data.drop=[star]") == edited != plain
    assert "has no class dog" in refused("predict", *options, "data.drop=[dog]")


@pytest.mark.parametrize(
    "option",
    [
        *("precision=bf16-true", "precision=16-true", "precision=64", "max_time=60", "accumulate_grad_batches=0"),
        *("accumulate_grad_batches=abc", "limit_train_batches=0", "num_sanity_val_steps=abc"),
    ],
)
def test_values_that_lightning_would_trip_over_are_refused(refused, option):
    assert f"trainer.{option} is not valid" in refused("train", f"trainer.{option}")


@pytest.mark.parametrize("key", ["data.root", "weights", "cache_dir", "data.exclude", "data.splits"])
def test_an_overlong_path_is_refused(refused, tiny, key):
    assert "too long" in refused("train", f"data.root={tiny['classification']}", f"{key}={'x' * 300}")


VALUES = [
    "0",
    "-1",
    "1",
    "2",
    "0.5",
    "1e9",
    "9" * 400,
    "nan",
    "abc",
    "true",
    "null",
    "[]",
    "[1,2]",
    "{a:1}",
    "''",
    "auto",
]
KEYS = sorted(key for key in OPTIONS if not key.endswith(".") and key not in ("run_dir", "cache_dir"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_value_of_any_option_gives_a_run_or_one_line(capsys, tmp_path, small, seed):
    from cv_pipeline import cli

    rng, task = np.random.default_rng(seed), ("classification", "detection")[seed % 2]
    for number in range(30):
        option = f"{rng.choice(KEYS)}={rng.choice(VALUES)}"
        status = cli.main(["train", *small[task], "trainer.max_steps=1", f"run_dir={tmp_path / str(number)}", option])
        error = capsys.readouterr().err
        assert status == 0 or (error.startswith("Error: ") and len(error.splitlines()) == 1), (option, error)
