"""Helpers that drive the review pages in Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from support.browser import LAPTOP_WIDTH, PHONE_WIDTH

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.store.annotation_log import read_annotations

EXPECT_TIMEOUT_MS = 20_000


@pytest.fixture
def browser_context(browser):
    """Yield a browser context that fails the test on an uncaught JavaScript error."""
    context = browser.new_context()
    errors = []
    context.on("weberror", lambda event: errors.append(event.error))
    expect.set_options(timeout=EXPECT_TIMEOUT_MS)
    yield context
    expect.set_options(timeout=None)
    context.close()
    assert errors == []


def open_page(browser_context, url):
    """Open `url` in a new tab, and wait for its first status."""
    page = browser_context.new_page()
    page.goto(url)
    expect(page.locator("#progress")).not_to_contain_text("Loading")
    return page


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_decision(page, key):
    expect(page.locator("#decision-id")).to_have_text(" · ".join(key))


def read_sole_annotations(run_directory, kind=ReviewKind.LABELS):
    """Return the annotation of each decision, for a run with one reviewer."""
    return {
        key: annotation
        for key, annotations_by_reviewer in read_annotations(run_directory, kind).items()
        for annotation in annotations_by_reviewer.values()
    }


def assert_accessible(page):
    """Assert that `page` fits a phone's width, and that axe finds nothing serious there."""
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in Axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ] == []
    page.set_viewport_size({"width": LAPTOP_WIDTH, "height": 720})
