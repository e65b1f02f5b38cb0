import csv
import shutil

import pytest

import cv_pipeline
from tests.browser import DESKTOP, assert_readable
from tests.helpers import REPOSITORY

BRIEF = "model.pretrained=false", "model.width=8", "trainer.max_steps=1", "report.inside=false", "logger=csv"


def rows_of(outcome):
    with (outcome.folder / "comparison.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", ["classification", pytest.param("detection", marks=pytest.mark.slow)])
def test_a_better_run_is_beyond_noise_and_its_twin_within(trained, run, tmp_path, browser, task):
    model = trained(task)
    cv_pipeline.train(model.root, *BRIEF, run_dir=tmp_path / "=<b>")
    for name, source in (("twin", tmp_path / "=<b>"), ("good", model.folder)):
        shutil.copytree(source, tmp_path / name)
    outcome = run("compare", *(tmp_path / name for name in ("=<b>", "twin", "good")))
    first, twin, good = rows_of(outcome)
    assert float(good["score"]) == pytest.approx(model.metrics["test"][good["metric"]], abs=1e-3)
    assert (first["run"], twin["verdict"], good["verdict"]) == ("'=<b>", "within noise", "better")
    assert "better" in outcome.out and "model.width" in outcome.out and float(good["seconds"]) > 0
    if task == "detection":
        counted = model.metrics["test"]["verdict"]
        assert float(good["escape_rate"]) == counted["escapes"]["rate"] and "false rejects" in outcome.out
        assert "({count} of {of})".format(**counted["escapes"]) in outcome.out
    page = browser.new_page(viewport=DESKTOP)
    page.goto((outcome.folder / "report.html").as_uri())
    assert page.locator("figure").count() >= 6 and not page.locator("b").count()
    assert_readable(page)


def test_only_images_that_no_run_used_count_and_other_runs_stand_apart(run, refused, tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny["classification"], root := tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    assert "no finished training run" in refused("compare")
    cv_pipeline.train(root, *BRIEF)
    for file in sorted((root / "train").rglob("*.jpg"))[::9]:
        file.rename(root / "test" / file.parent.name / file.name)
    second = cv_pipeline.train(root, *BRIEF)
    cv_pipeline.evaluate(root, weights=second.weights)
    shutil.copytree(REPOSITORY / "tests/fixtures/release-0.1/runs/detection", "runs/interrupted")
    outcome = run("compare")
    assert second.metrics["test"]["images"] == 22 and [row["images"] for row in rows_of(outcome)] == ["18", "18"]
    assert "train images" in outcome.out
    root.rename(tmp_path / "moved")
    assert "do not compare" in (apart := run("compare")).out
    assert float(rows_of(apart)[1]["high"]) == second.metrics["test"]["intervals"]["accuracy"][1]
    assert [row["images"] for row in rows_of(cv_pipeline.compare("runs", "data.root=moved"))] == ["18", "18"]
