"""The pages in Chromium, as a reader gets them."""

import json

import numpy as np
import pytest

from cv_pipeline.catalogue import TASKS
from tests.browser import DESKTOP, LAYOUT_FAULTS, ODD_NAMES, PHONE, assert_readable
from tests.helpers import save, write

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture
def opened(browser):
    """Opens a run's report, and afterwards holds that it asked for nothing else."""
    page, requests = browser.new_page(viewport=DESKTOP), []
    page.on("request", lambda request: requests.append(request.url))

    def opened(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert [url.rpartition("/")[2] for url in requests if not url.startswith("data:")] == ["report.html"]


@pytest.mark.parametrize(
    "task",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("classification", "detection", "segmentation")))
        for name in TASKS
    ],
)
@pytest.mark.slow
def test_each_tasks_report_reads_well_and_its_pictures_enlarge(opened, trained, task):
    page = opened(trained(task).folder)
    page.click("#reproduce summary")
    assert_readable(page)
    picture = page.locator("#verdict img" if task == "anomaly" else "#worst img").first
    before = picture.bounding_box()["width"]
    picture.click()
    assert picture.bounding_box()["width"] > 1.2 * before
    assert_readable(page)
    page.keyboard.press("Escape")
    assert picture.bounding_box()["width"] == before


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_inspects_report_reads_well(opened, run, tiny, task):
    assert_readable(opened(run("inspect", f"data.root={tiny[task]}", f"task={task}").folder))


@pytest.fixture
def odd_set(tmp_path):
    """Boxes of thirty classes, some oddly named, and predictions that take each class for the next."""
    names, lines = [*ODD_NAMES, *(f"class number {number}" for number in range(24))], []
    write(tmp_path / "<i>/data.yaml", {"names": names})
    for number, name in enumerate(names):
        for split in ("train", "val", "test"):
            save(tmp_path / f"<i>/images/{split}/<u>{number}.png")
            write(
                tmp_path / f"<i>/labels/{split}/<u>{number}.txt",
                f"{number} .25 .5 .5 .4\n{number} .8 .5 .2 .4\n{number} .5 .5 0 0",
            )
        found = [([0, 9, 20, 21], name), ([28, 9, 36, 21], names[(number + 1) % len(names)])]
        boxes = [{"box": box, "label": label, "score": 0.9} for box, label in found]
        lines.append(json.dumps({"image": f"test/<u>{number}.png", "boxes": boxes}))
    return f"data.root={tmp_path / '<i>'}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}"


@pytest.mark.parametrize("verb", ["inspect", "evaluate"])
def test_names_stay_text(opened, run, odd_set, verb):
    page = opened(run(verb, *odd_set[: 1 + (verb == "evaluate")]).folder)
    page.click("#problems summary")
    assert_readable(page)
    assert page.inner_text("h1") == "<i>" and all(name in page.inner_text("main") for name in (*ODD_NAMES, "<u>0"))
    assert not page.locator("u, b:not(.count), img:not([src^='data:'])").count()


def test_a_class_and_a_cell_lead_to_their_examples_and_names_stay_in_view(opened, run, odd_set):
    page = opened(run("evaluate", *odd_set).folder)
    page.set_viewport_size(PHONE)
    assert not page.locator("#examples img:visible").count()
    page.locator(".matrix .wrong a").first.click()
    assert f"labelled “<b>”, predicted “{ODD_NAMES[1]}” (0.90)" in page.inner_text(".cell:target figcaption")
    assert 0 <= page.locator(".cell:target img").bounding_box()["y"] < PHONE["height"]
    assert_readable(page)
    page.locator("#classes a", has_text="007").click()
    assert all("class “007”" in text for text in page.locator("#examples figcaption:visible").all_inner_texts())
    assert page.locator("#examples img:visible").count() == 2
    page.set_viewport_size(PHONE)
    for section in ("#classes", "#confusion"):
        name, number = (page.locator(f"{section} tbody {tag}").first for tag in ("th", "td"))
        before = [one.bounding_box()["x"] for one in (name, number)]
        page.locator(f"{section} .scroll").evaluate("table => table.scrollLeft = 150")
        assert np.subtract(before, [one.bounding_box()["x"] for one in (name, number)]).tolist() == [0, 150]


def test_the_check_notices_what_it_is_for(opened, trained):
    page = opened(trained("detection").folder)
    page.add_style_tag(
        content=".x {left: 0 !important} h1 {font-size: 7px; color: #eee} .tile {width: 20px; overflow-wrap: normal}"
    )
    assert all(fault in " ".join(page.evaluate(LAYOUT_FAULTS)) for fault in ("overlaps", "tiny", "contrast", "clipped"))
