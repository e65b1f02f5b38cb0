"""The server's page in Chromium."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cv_pipeline
from cv_pipeline.ops import run_lengths
from tests.browser import DESKTOP, ODD_NAMES, assert_readable
from tests.helpers import REPOSITORY, exif, released_model, save, scenes, serving

ONNX = REPOSITORY / "tests/fixtures/release-0.1/export/model.onnx"
CANVAS = "document.getElementById('picture').toDataURL()"

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture
def opened(browser):
    """Opens a new server's page, and afterwards holds that it had no error and asked nobody else."""
    page, requests, errors, addresses = browser.new_page(viewport=DESKTOP), [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    with ExitStack() as stack:

        def opened(weights, *options, fragment=""):
            addresses.append(stack.enter_context(serving(weights, *options))[1])
            page.goto(addresses[0] + fragment)
            return page

        yield opened
        page.close()
    assert not errors and all(url.startswith((addresses[0], "data:", "blob:")) for url in requests)


def choose(page, *files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose images").press("Enter")
    chooser.value.set_files(files)
    expect(page.locator("#name")).to_have_text(files[0].name)


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).press("Enter")
    return download.value.path()


def test_boxes_follow_the_threshold_and_the_classes_by_keyboard(opened, tmp_path):
    weights, names = released_model("detection"), ODD_NAMES[:5]
    model = cv_pipeline.load(weights)
    renamed = json.dumps([[*pair] for pair in zip(model.classes, names, strict=True)], separators=(",", ":"))
    page = opened(weights, f"data.rename={renamed}")
    files = [save(tmp_path / name, one) for name, one in zip(("<img src=x>.png", "b.tif"), scenes(2), strict=True)]
    choose(page, *files)
    assert page.locator("#classes span").all_inner_texts() == names and not page.locator("img").count()
    expect(page.locator("#answer")).to_contain_text(f"{len(model.predict(files[0])[0].boxes)} object")
    assert_readable(page)

    for key in ("Home", *["ArrowRight"] * 4):
        page.locator("#threshold").press(key)
    expected = model.predict(files, threshold=0.05)
    expect(page.locator("#answer")).to_have_text(f"{len(expected[0].boxes)} objects")
    before, hidden = page.evaluate(CANVAS), expected[0].boxes[0].label
    page.get_by_role("checkbox").nth(model.classes.index(hidden)).press("Space")
    left = [[box.score for box in one.boxes if box.label != hidden] for one in expected]
    expect(page.locator("#answer")).to_contain_text(f"{len(left[0])} object")
    assert page.evaluate(CANVAS) != before
    lines = list(map(json.loads, downloaded(page, "Download the results").read_text().splitlines()))
    assert [line["image"] for line in lines] == [file.name for file in files]
    for line, scores in zip(lines, left, strict=True):
        assert [box["score"] for box in line["boxes"]] == pytest.approx(scores, abs=1e-4)

    page.get_by_role("button", name="b.tif").press("Enter")
    expect(page.locator("#name")).to_have_text("b.tif")
    assert Image.open(downloaded(page, "Download the picture")).size == (900, 900)
    for name in ("turned.webp", "turned.jpg"):
        choose(page, save(tmp_path / name, size=(60, 30), exif=exif(6)))
        assert Image.open(downloaded(page, "Download the picture")).size == (450, 900)


@pytest.mark.parametrize("name", ["two-classes", "multilabel", "regression", "segmentation"])
def test_each_kind_of_answer_is_shown(opened, tmp_path, name):
    page, file = opened(released_model(name)), save(tmp_path / "a.png", scenes(1)[0])
    choose(page, file)
    [found], model = cv_pipeline.load(released_model(name)).predict(file), cv_pipeline.load(released_model(name))
    shown = dict(zip(*(page.locator(f"#classes {part}").all_inner_texts() for part in ("span", "b")), strict=True))
    shares = found.mask is not None and {one: np.mean(found.mask == i) for i, one in enumerate(model.classes)}
    for key, value in (found.values or found.scores or shares).items():
        number = float(shown[key].strip("<%").replace(",", ""))
        assert number == (pytest.approx(value, rel=1e-3) if found.values else pytest.approx(100 * value, abs=1))
    assert page.locator("#tuning").is_visible() == (name in ("two-classes", "multilabel"))
    assert_readable(page)


def test_the_token_the_camera_a_dropped_file_and_run_lengths(opened):
    page = opened(ONNX, "token=s3cret", fragment="#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    assert "wrong" not in page.url and page.locator("#work").is_hidden()
    page.get_by_label("token").fill("s3cret")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Use the camera").click()
    expect(page.locator("#name")).to_have_text("camera 1.jpg")
    page.get_by_role("button", name="Keep this picture").click()
    expect(page.get_by_role("button", name="camera 1.jpg")).to_be_visible()

    dropped = page.evaluate_handle(
        "() => { const one = new DataTransfer(); one.items.add(new File(['x'], 'notes.txt')); return one; }"
    )
    page.dispatch_event("#stage", "drop", {"dataTransfer": dropped})
    expect(page.get_by_role("alert")).to_have_text("Cannot read notes.txt: not an image.")

    mask = np.random.default_rng(0).random((5, 7)).repeat(20, 0).repeat(3, 1) > 0.5
    paint = """code => {
        const pen = new OffscreenCanvas(code.size[1], code.size[0]).getContext("2d");
        pen.fill(maskPath(code));
        return [...pen.getImageData(0, 0, code.size[1], code.size[0]).data.filter((_, at) => at % 4 === 3)];
    }"""
    assert page.evaluate(paint, run_lengths.encode(mask, 0, 0, mask.shape[::-1])) == (255 * mask).ravel().tolist()


@pytest.mark.parametrize("task", ["anomaly", "detection"])
def test_the_verdict_is_shown_and_follows_the_threshold(opened, trained, task):
    model = trained(task)
    files = sorted(model.root.glob("test/**/*.*g"))[:40]
    found = zip(files, cv_pipeline.load(model.weights).predict(files), strict=True)
    file = next(file for file, one in found if one.verdict == "fail" and one.score < 0.98)
    choose(page := opened(model.weights), file)
    expect(page.locator("#verdict")).to_contain_text("Fail")
    assert_readable(page)
    page.locator("#threshold").press("End")
    expect(page.locator("#verdict")).to_contain_text("Pass")
