import base64
import csv
import html
import io
import itertools
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from cv_pipeline.catalogue import TASKS
from tests.helpers import logged, save, write

SECTIONS = {
    "scores",
    "classes",
    "precision-recall",
    "confusion",
    "examples",
    "worst",
    "suspects",
    "problems",
    "reproduce",
}
OF_TASK = {"classification": ["looks"], "detection": ["errors"], "segmentation": ["errors"]}


def sections(page):
    return {match[1]: match[2] for match in re.finditer(r'<section id="([^"]+)"(.*?)</section>', page, re.DOTALL)}


def test_the_report_is_whole_and_self_contained(trained, task):
    run = trained(task)
    page = (run.folder / "report.html").read_text()
    found = sections(page)
    verdict = ["verdict"] * (task != "classification")
    assert set(found) == SECTIONS | {"learning", "more-labels", "batch", "features", *OF_TASK[task], *verdict}
    assert f"{run.metrics['test'][TASKS[task].scorer.headline]:.3f}" in found["scores"]
    assert all("<img" in found[name] for name in ("worst", "examples", "batch", "features"))
    assert all("<svg" in found[name] for name in ("precision-recall", "learning")) and "<script" not in page
    assert set(re.findall(r'href="#([^"]*)"', page)) <= set(re.findall(r'id="([^"]*)"', page))
    for link in re.findall(r'(?:src|href)="([^#"][^"]*)"', page):
        assert Image.open(io.BytesIO(base64.b64decode(link.removeprefix("data:image/jpeg;base64,")))).size
    assert f"Run {run.folder.name} · 20" in page and f"train --config-path {run.folder}<" in found["reproduce"]


def test_altered_copies_of_training_images_are_shown(tmp_path, tiny, run):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    changes = {
        "resized": lambda image: image.resize((100, 100)),
        "mirrored": ImageOps.mirror,
        "cropped": lambda image: ImageOps.crop(image, 4),
        "darker": lambda image: image.point(lambda level: 0.6 * level),
        "turned": lambda image: image.rotate(90),
    }
    sources = dict(zip(changes, sorted(root.glob("train/star/*")), strict=False))
    for name, change in changes.items():
        save(root / f"test/star/{name}.jpg", change(Image.open(sources[name])), quality=60)
    for split, level in (("train", 90), ("test", 91)):
        save(root / f"{split}/nothing/plain.png", np.full((64, 64, 3), level, np.uint8))
    page = (run("inspect", f"data.root={root}").folder / "report.html").read_text()
    assert "found none" not in page
    files = re.findall(r'class="file">[^<]*/([^<]*)<', sections(page)["problems"])
    assert dict(zip(files[::2], files[1::2], strict=True)) == {
        f"{name}.jpg": path.name for name, path in sources.items()
    }


def test_it_stays_small_with_200_classes(tmp_path, run):
    rng, names, lines = np.random.default_rng(0), [f"class {number}" for number in range(200)], []
    for name in names:
        for number in range(3):
            save(tmp_path / f"set/test/{name}/{number}.jpg", size=(16, 16))
            scores = dict(zip(names, rng.dirichlet(np.ones(200)).tolist(), strict=True))
            lines.append(
                json.dumps({"image": f"{name}/{number}.jpg", "label": max(scores, key=scores.get), "scores": scores})
            )
    outcome = run(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"
    )
    page = (outcome.folder / "report.html").read_text()
    assert len(page) < 3_000_000 and all(f"{name}<" in sections(page)["classes"] for name in names)
    assert len(outcome.out.splitlines()) < 60


def commands(page):
    return [shlex.split(html.unescape(text)) for text in re.findall(r"<pre>cv-pipeline (.*?)</pre>", page)]


def test_its_commands_run_as_they_stand_from_any_folder(tmp_path, tiny, run, monkeypatch):
    shutil.copytree(tiny["classification"], tmp_path / "it's a=b, $c")
    monkeypatch.chdir(tmp_path)
    options = ("data.root=it's a=b, $c", "model=linear", "data.rename={star:<b>}")
    first = run("train", *options, "trainer.max_epochs=1")
    monkeypatch.chdir(first.folder.parent)
    advised, repeated = commands((first.folder / "report.html").read_text())
    longer = run(*advised)
    assert len(logged(longer.folder, "train/loss")) > 1 and "<b>" in longer.json("dataset.json")["classes"]
    assert run(*repeated).json("metrics.json") == first.json("metrics.json")
    scored = run(
        "evaluate",
        *options[2:],
        f"data.root={tmp_path / options[0][10:]}",
        f"weights={longer.folder}/model.safetensors",
    )
    for command in commands((scored.folder / "report.html").read_text()):
        run(*command, *["trainer.max_steps=1"] * (command[0] == "train"))


def test_a_column_averages_to_its_tile_and_suspects_are_in_the_order_shown(tmp_path, run):
    rng, lines = np.random.default_rng(0), []
    for name, number in itertools.product("abc", range(8)):
        save(tmp_path / f"set/test/{name}/{number}.png")
        scores = dict(zip("abc", [*(0.8 * rng.dirichlet([1, 1]) + 0.099).tolist(), 0.002], strict=True))
        lines.append(
            json.dumps({"image": f"{name}/{number}.png", "label": max(scores, key=scores.get), "scores": scores})
        )
    outcome = run(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"
    )
    found = sections((outcome.folder / "report.html").read_text())
    *column, mean = (
        float(row.split("<td")[2].split(">")[1].split("<")[0]) for row in found["classes"].split("<tr>")[2:]
    )
    assert np.mean(column) == pytest.approx(mean, abs=1e-3) and f"<strong>{mean:.3f}" in found["scores"]
    assert column[2] == 0 and "never predicted" in found["classes"] and "counts as 0" in outcome.out
    with (outcome.folder / "suspects.csv").open(encoding="utf-8-sig") as file:
        keys = [float(row["confidence"]) for row in csv.DictReader(file)]
    shown = list(map(float, re.findall(r"<div>confidence ([\d.]+) · test", found["suspects"])))
    assert keys == sorted(keys, reverse=True) and keys[0] == 0.998 and shown == keys[:12]


def test_a_segmenters_page_names_its_background_and_its_numbered_classes(tmp_path, run):
    lines = []
    for number in range(3):
        save(tmp_path / f"set/images/test/{number}.png")
        mask = np.full((30, 40), 2, np.uint8)
        mask[5:15, 5:15], mask[20:25, 20:25] = 1, 3
        save(tmp_path / f"set/masks/test/{number}.png", mask)
        save(tmp_path / f"{number}.png", np.where(mask == 3, 0, mask - 1).astype(np.uint8))
        lines.append(json.dumps({"image": f"{number}.png", "mask": f"{number}.png"}))
    outcome = run(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"
    )
    page = (outcome.folder / "report.html").read_text()
    assert outcome.json("metrics.json")["test"]["background"] == "2" and "taken to be class “2”" in page
    assert "25 pixels of class “3” in this image are predicted as class “1”" in page


@pytest.mark.slow
def test_noisy_pictures_of_many_classes_stay_under_five_megabytes(tmp_path, run):
    rng, lines = np.random.default_rng(0), []
    for number in range(300):
        save(tmp_path / f"set/test/{number % 100}/{number}.png", size=(256, 256))
        scores = dict(zip(map(str, range(100)), rng.dirichlet(np.ones(100)).tolist(), strict=True))
        lines.append(json.dumps({"image": f"{number}.png", "label": max(scores, key=scores.get), "scores": scores}))
    outcome = run(
        "evaluate", f"data.root={tmp_path / 'set'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"
    )
    assert 3e6 < (outcome.folder / "report.html").stat().st_size < 5e6
