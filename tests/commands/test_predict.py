import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import cv_pipeline
from tests.helpers import exif, save, write


def test_folders_globs_and_files_with_clashing_and_broken_images(tmp_path, trained, run, refused):
    weights, source = f"weights={trained('segmentation').weights}", tmp_path / "[in] a,b=é"
    names = {"a/x.jpg": (40, 30), "a/x.png": (20, 50), "b/x.jpg": (70, 70)}
    for name, size in names.items():
        save(source / name, size=size)
    write(source / "a/broken.jpg", "no image")
    outcome = run("predict", weights, f"source={source}", "save.pictures=true")
    assert {line["image"]: Image.open(outcome.folder / line["mask"]).size for line in outcome.lines()} == names
    assert "Skipped a/broken.jpg" in outcome.out and "skipped 1" in outcome.out
    assert len(list(outcome.folder.glob("pictures/*/*.jpg"))) == 3
    assert [line["image"] for line in run("predict", weights, f"source={source}/**/x.jpg").lines()] == [
        "a/x.jpg",
        "b/x.jpg",
    ]
    assert [line["image"] for line in run("predict", weights, f"source={source}/b/x.jpg").lines()] == ["x.jpg"]
    assert "could be read" in refused("predict", weights, f"source={source}/a/broken.jpg")
    assert "No images found" in refused("predict", weights, f"source={source}/*.bmp")


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_results_are_in_the_upright_originals_pixels(tmp_path, trained, task):
    run = trained(task)
    model, scenes = cv_pipeline.load(run.weights), sorted(run.root.rglob("test_*.jpg"))[:12]
    arrays = []
    for path in scenes:
        large = Image.open(path).crop((0, 0, 64, 48)).resize((192, 144), Image.Resampling.NEAREST)
        save(tmp_path / f"{path.stem}.png", large.transpose(Image.Transpose.ROTATE_90), exif=exif(6))
        arrays.append(np.asarray(large.resize((64, 48), Image.Resampling.BILINEAR)))
    smalls = model.predict(arrays)
    assert any(small.boxes or (small.mask is not None and small.mask.any()) for small in smalls)
    for small, large in zip(smalls, model.predict(tmp_path), strict=True):
        if task == "detection":
            assert np.allclose(
                [3 * np.array(one.box) for one in small.boxes], [one.box for one in large.boxes], atol=0.05
            )
        else:
            assert large.mask.shape == (144, 192) and (large.mask[1::3, 1::3] == small.mask).mean() > 0.995


def test_predict_applies_each_classs_stored_threshold(trained, run):
    model = trained("detection")
    thresholds = {name: scores["threshold"] for name, scores in model.metrics["val"]["per_class"].items()}
    own, every = (
        run("predict", f"weights={model.weights}", f"source={model.root / 'val'}", *option).lines()
        for option in ([], ["threshold=0"])
    )
    assert len(set(thresholds.values())) > 1
    assert [line["boxes"] for line in own] == [
        [box for box in line["boxes"] if box["score"] >= thresholds[box["label"]]] for line in every
    ]


def test_users_text_stays_text_everywhere(tmp_path, tiny, run):
    names = ["${oc.env:HOME}", "007", "<img src=x>", "=A1", "_$\\frac$", "né"]
    root = tmp_path / "${x}, (é)=1"
    for folder, name in zip(sorted((tiny["classification"] / "train").iterdir()), names, strict=True):
        shutil.copytree(folder, root / name)
    first = run("train", f"data.root={root}", "model.pretrained=false", "trainer.max_steps=2")
    assert list(first.json("metrics.json")["test"]["per_class"]) == names
    assert run("train", "--config-path", first.folder).json("dataset.json")["classes"] == names
    page = (first.folder / "report.html").read_text()
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page

    outcome = run(
        "predict",
        f"weights={first.folder / 'model.safetensors'}",
        f"source={root}",
        "save.csv=true",
        "save.pictures=true",
    )
    assert sorted(outcome.lines()[0]["scores"]) == names
    for table in (outcome.folder / "predictions.csv", first.folder / "splits.csv", first.folder / "suspects.csv"):
        with table.open(encoding="utf-8-sig") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "'=A1/" in (outcome.folder / "predictions.csv").read_text()
