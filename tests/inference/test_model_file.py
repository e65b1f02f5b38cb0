"""`tests/fixtures/format-N` holds files as that format version wrote them. They must never be written again."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import cv_pipeline
from tests.helpers import REPOSITORY

FIXTURES = REPOSITORY / "tests/fixtures"
CLASSIFIER = FIXTURES / "format-1/classification/model.safetensors"


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/*/")), ids=lambda folder: f"{folder.parent.name}-{folder.name}"
)
def test_stored_models_still_predict_the_same(run, folder):
    outcome = run("predict", f"weights={folder / 'model.safetensors'}", f"source={FIXTURES / 'images'}")
    expected = [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]
    for ours, theirs in zip(outcome.lines(), expected, strict=True):
        assert all(ours.get(key) == theirs.get(key) for key in ("image", "label", "labels"))
        assert all(ours.get(key) == pytest.approx(theirs.get(key), abs=1e-4) for key in ("scores", "values"))
        for box, stored in zip(ours.get("boxes", []), theirs.get("boxes", []), strict=True):
            assert box["label"] == stored["label"]
            assert [box["score"] * 100, *box["box"]] == pytest.approx([stored["score"] * 100, *stored["box"]], abs=0.03)
        if "mask" in theirs:
            assert (
                np.asarray(Image.open(outcome.folder / ours["mask"])) == Image.open(folder / theirs["mask"])
            ).mean() > 0.999


def edited(path, **changes):
    with safe_open(CLASSIFIER, "pt") as file:
        card = json.loads(file.metadata()["cv_pipeline"])
    card |= {name: card[name] | value if isinstance(value, dict) else value for name, value in changes.items()}
    save_file(load_file(CLASSIFIER), path, {"cv_pipeline": json.dumps(card)})


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("m.safetensors", lambda path: edited(path, format_version=99), "Upgrade"),
        ("m.safetensors", lambda path: path.write_bytes(CLASSIFIER.read_bytes()[:-100]), "truncated"),
        ("m.safetensors", lambda path: save_file({"a": torch.zeros(1)}, path), "not written by cv-pipeline"),
        ("m.safetensors", lambda path: edited(path, resize=None), "damaged"),
        ("m.safetensors", lambda path: edited(path, classes=["a", "b"]), "do not fit"),
        ("m.safetensors", lambda path: edited(path, architecture={"encoder": "hf-hub:someone/net"}), "timm model"),
        ("m.pt", lambda path: torch.save({}, path), "no safetensors file"),
        ("m.onnx", lambda path: path.write_text("hello"), "no ONNX model"),
    ],
)
def test_newer_truncated_and_foreign_files_are_refused(tmp_path, refused, name, make, cause):
    make(tmp_path / name)
    assert cause in refused("predict", f"weights={tmp_path / name}", f"source={FIXTURES / 'images'}")


def test_loading_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    assert cv_pipeline.load(CLASSIFIER).task == "classification"
    assert torch.equal(torch.get_rng_state(), before)
