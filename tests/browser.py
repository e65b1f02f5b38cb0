"""What the tests of pages in Chromium share."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
ODD_NAMES = ["<b>", "</style><img src=//localhost/x>", "007", "{label}", "a_very_long_name_" * 4, "{{ 7 * 7 }} & ${x}"]


@contextmanager
def chromium():
    if not BROWSER:
        pytest.skip("the browser tests need Chromium, and there is none on the PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = ["--disable-quic", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, chromium_sandbox=not is_root, args=flags)


def assert_readable(page):
    grounds = set()
    for size, theme in ((DESKTOP, "light"), (PHONE, "light"), (PHONE, "dark"), (DESKTOP, "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme)
        assert page.evaluate(LAYOUT_FAULTS) == [], (size, theme)
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2 and page.evaluate("[...document.images].every(image => image.naturalWidth)")
