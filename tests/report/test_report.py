import base64
import io
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps

from cv_pipeline.catalogue import TASKS
from tests.helpers import save, write

SECTIONS = {
    "scores",
    "classes",
    "precision-recall",
    "confusion",
    "worst",
    "suspects",
    "problems",
    "reproduce",
}
OF_TASK = {"classification": ["looks"], "detection": ["errors", "missed"], "segmentation": ["missed"]}
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def sections(page):
    return {match[1]: match[2] for match in re.finditer(r'<section id="([^"]+)"(.*?)</section>', page, re.DOTALL)}


def test_the_report_is_whole_and_self_contained(trained, task):
    run = trained(task)
    page = (run.folder / "report.html").read_text()
    found = sections(page)
    assert set(found) - {"held-out"} == SECTIONS | {"learning", "batch", "features", *OF_TASK[task]}
    assert f"{run.metrics['test'][TASKS[task].scorer.headline]:.3f}" in found["scores"]
    assert all(
        "<img" in found[name] for name in ("precision-recall", "learning", "worst", "suspects", "batch", "features")
    )
    for link in re.findall(r'(?:src|href)="([^"]*)"', page):
        media_type, content = re.fullmatch(r"data:(.+);base64,(.+)", link).groups()
        content = io.BytesIO(base64.b64decode(content))
        assert (
            ElementTree.parse(content).getroot().tag.endswith("svg")
            if "svg" in media_type
            else Image.open(content).size
        )


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_browser_draws_it(tmp_path, trained):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [
        f"--user-data-dir={tmp_path}",
        "--window-size=1200,5000",
        f"--screenshot={tmp_path / 'page.png'}",
    ]
    subprocess.run(
        [BROWSER, *flags, (trained("detection").folder / "report.html").as_uri()],
        check=True,
        capture_output=True,
        timeout=120,
    )
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int)
    headline_tile, photographs = (pixels[:400] == (0x1D, 0x4E, 0xD8)).all(2), np.ptp(pixels[2000:], axis=2) > 30
    assert headline_tile.sum() > 5000 and photographs.mean() > 0.1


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
    files = re.findall(r'class="file">[^<]*/([^<]*)<', sections(page)["held-out"])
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
