"""Nothing can be learnt from these labels, so only an image that a model has seen can make it look good."""

import base64
import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from cv_pipeline import cli
from cv_pipeline.inference.loading import read_card
from cv_pipeline.inference.model_file import read_weights, save_model
from tests.helpers import save

QUICK = ("model=linear", "trainer.max_steps=2", "logger=none", "report.inside=false")
SPLIT_OF = {number: "train" if number < 42 else "val" if number < 51 else "test" for number in range(60)}


def lay_out(root, place=lambda number: "", suffix="png", side=64, numbers=SPLIT_OF):
    for number in numbers:
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        picture = Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC).resize((side, side))
        save(root / place(number) / "abc"[number % 3] / f"{number}.{suffix}", picture, quality=90)
    return f"data.root={root}"


def splits_of(folder):
    with (folder / "splits.csv").open() as file:
        return {int(row["image"].rpartition("/")[2].partition(".")[0]): row["split"] for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    assert cli.main(["train", lay_out(folder / "set", SPLIT_OF.get), *QUICK, f"run_dir={folder / 'run'}"]) == 0
    return folder / "run/model.safetensors"


@pytest.mark.parametrize(("suffix", "side"), [("png", 64), ("bmp", 64), ("jpg", 100)])
def test_the_same_pictures_laid_out_flat_keep_their_splits(tmp_path, weights, run, suffix, side):
    outcome = run("evaluate", lay_out(tmp_path, suffix=suffix, side=side), f"weights={weights}")
    assert splits_of(outcome.folder) == SPLIT_OF


def test_training_images_are_taken_out_of_a_given_test_split(tmp_path, weights, run, refused):
    root = lay_out(tmp_path / "mixed", lambda number: "test")
    outcome = run("evaluate", root, f"weights={weights}")
    assert outcome.json("metrics.json")["test"]["images"] == 9 and "trained or tuned on 51 held-out" in outcome.out
    root = lay_out(tmp_path / "seen", lambda number: "test", numbers=range(30))
    assert "not trained or tuned on" in refused("evaluate", root, f"weights={weights}")


def test_scoring_everything_also_gives_the_score_of_the_unseen_and_compares_on_those(tmp_path, weights, run):
    root, own = lay_out(tmp_path), run("evaluate", f"data.root={weights.parents[1] / 'set'}", f"weights={weights}")
    outcome = run("evaluate", root, f"weights={weights}", f"against={weights}", "split=all")
    unseen = outcome.json("metrics.json")["all"]["without_training_copies"]
    assert unseen == {"accuracy": own.json("metrics.json")["test"]["accuracy"], "images": 9}
    assert "on the 9 images that no model has seen" in outcome.out


def test_a_rival_from_another_draw_is_compared_on_what_neither_has_seen(tmp_path, weights, run):
    root = lay_out(tmp_path)
    rival = run("train", root, *QUICK, "data.test_share=0.4").folder
    both = run("evaluate", root, f"weights={weights}", f"against={rival / 'model.safetensors'}").folder
    held_out = [{number for number, split in one.items() if split == "test"} for one in map(splits_of, (rival, both))]
    assert held_out[1] == held_out[0] & set(range(51, 60)) != set()


def test_fine_tuning_keeps_old_splits_and_remembers_its_ancestors(tmp_path, weights, run):
    child = run("train", lay_out(tmp_path / "more", numbers=range(30, 90)), *QUICK, f"weights={weights}").folder
    assert {number: SPLIT_OF[number] for number in range(30, 60)}.items() <= splits_of(child).items()
    outcome = run("evaluate", lay_out(tmp_path / "old"), f"weights={child / 'model.safetensors'}")
    assert splits_of(outcome.folder) == SPLIT_OF


@pytest.mark.parametrize(("numbers", "splits"), [(range(30), {"val"}), (range(51, 60), {"val", "test"})])
def test_fine_tuning_on_one_old_split_still_works(tmp_path, weights, run, numbers, splits):
    outcome = run("train", lay_out(tmp_path, numbers=numbers), *QUICK, f"weights={weights}")
    assert set(outcome.json("metrics.json")) == splits
    assert ("scores say little" in outcome.out) == ("test" not in splits)


def test_a_model_without_fingerprints_falls_back_on_its_run_folder(tmp_path, weights, run):
    folder, root = shutil.copytree(weights.parent, tmp_path / "run"), lay_out(tmp_path / "flat")
    save_model(folder / weights.name, replace(read_card(weights), history=None), read_weights(weights))
    # By the images that its config names, and then by their names.
    for lost in ("config.yaml", "splits.csv"):
        outcome = run("evaluate", root, f"weights={folder / weights.name}")
        assert splits_of(outcome.folder) == SPLIT_OF and "could not be checked" not in outcome.out
        (folder / lost).unlink()
    outcome = run("evaluate", root, f"weights={folder / weights.name}")
    assert (
        "could not be checked" in outcome.out and "could not be checked" in (outcome.folder / "report.html").read_text()
    )


def test_fingerprints_are_small_and_fit_no_other_picture(tmp_path, weights, run):
    history = read_card(weights).history
    assert sum(len(base64.b64decode(history[split])) for split in ("train", "val", "test")) == 18 * 60
    outcome = run("evaluate", lay_out(tmp_path, numbers=range(100, 300)), f"weights={weights}", "split=all")
    assert "without_training_copies" not in outcome.json("metrics.json")["all"]


@pytest.mark.slow
def test_a_model_that_is_written_again_keeps_its_history_and_adds_what_it_was_tuned_on(tmp_path, run, refused):
    def two_classes(name, place, numbers):
        return lay_out(tmp_path / name, place, numbers=[number for number in numbers if number % 3])

    first = run("train", two_classes("first", SPLIT_OF.get, SPLIT_OF), *QUICK).folder / "model.safetensors"
    save_model(first, replace(read_card(first), history=None), read_weights(first))
    site = two_classes("site", lambda number: "val" if number < 130 else "test", range(100, 140))
    tuned = run("evaluate", site, f"weights={first}", "scoring.min_recall=1").folder / "model.safetensors"
    everything = two_classes("all", lambda number: "", [*SPLIT_OF, *range(100, 130)])
    assert "has no effect here" in refused("evaluate", everything, f"weights={tuned}", "data.split_seed=5")
    expected = {number: SPLIT_OF.get(number, "val") for number in (*SPLIT_OF, *range(100, 130)) if number % 3}
    assert splits_of(run("evaluate", everything, f"weights={tuned}").folder) == expected
    assert (
        cv_pipeline.load(cv_pipeline.export(first).weights).card.history["train"] == read_card(tuned).history["train"]
    )
