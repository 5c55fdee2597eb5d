"""Draw study.png from the study's ten models: `python study.py ten-models/predictions.jsonl`."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import contract_eval as ce

PAGE_WIDTH = 1120  # CSS pixels: wide enough for one line per model
TOP_MARGIN = 14

with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
    page_path = ce.analyze(sys.argv[1]).write_html(Path(directory, "page.html"))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": PAGE_WIDTH, "height": 1600}, device_scale_factor=1.5)
    page.goto(page_path.as_uri())
    top = page.locator("#summary").bounding_box()["y"] - TOP_MARGIN
    table_box = page.locator("#table-summary").bounding_box()
    bottom = table_box["y"] + table_box["height"]
    clip = {"x": 0, "y": top, "width": PAGE_WIDTH, "height": bottom - top + TOP_MARGIN / 2}
    page.screenshot(path=Path(__file__).with_suffix(".png"), clip=clip)
