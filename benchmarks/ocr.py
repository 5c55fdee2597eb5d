"""Measure the word similarity and the time of OCR on scanned PDF pages whose text is known.

Each page is a passage of a CUAD contract, drawn at 200 dpi and then skewed, blurred, given noise
and compressed as JPEG. One page in four is also rotated by one or more quarter turns.
"""

import argparse
import difflib
import json
import os
import random
import statistics
import tempfile
import textwrap
import time
from pathlib import Path

import matplotlib
import numpy as np
from paths import DATA_DIRECTORY
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from reporting import format_measurement, print_table

from contract_eval.data.readers.pdf.text import read_pdf

DPI = 200
PAGE_PIXELS = (1700, 2200)
MARGIN_PIXELS = 170
FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
FONT_NAMES = ("STIXGeneral", "DejaVuSans", "DejaVuSerif", "DejaVuSansMono")
MAX_SKEW_DEGREES = 3
NOISE_DEVIATION = 12  # gray levels
JPEG_QUALITY = 40
ASCII_QUOTES = str.maketrans("“”‘’", "\"\"''")


def draw_page(text, font):
    """Return a page with as much of `text` as fits, and the text that it shows."""
    width, height = (side - 2 * MARGIN_PIXELS for side in PAGE_PIXELS)
    line_height = round(1.35 * font.size)
    column_count = int(0.9 * width * len(text) / font.getlength(text))
    lines = textwrap.wrap(text, column_count, break_on_hyphens=False)[: height // line_height]
    page = Image.new("L", PAGE_PIXELS, "white")
    for index, line in enumerate(lines):
        ImageDraw.Draw(page).text(
            (MARGIN_PIXELS, MARGIN_PIXELS + index * line_height), line, 0, font
        )
    return page, " ".join(lines)


def degrade_page(page, angle, seed):
    """Return `page` as a scanner would produce it, rotated by `angle` degrees."""
    page = page.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(0.7)), dtype=float)
    noise = np.random.default_rng(seed).normal(0, NOISE_DEVIATION, pixels.shape)
    return Image.fromarray(np.clip(0.85 * pixels + 25 + noise, 0, 255).astype(np.uint8))


def measure_similarity(expected_text, actual_text):
    """Return the Ratcliff-Obershelp similarity of the words of two texts, with punctuation."""
    word_lists = [text.translate(ASCII_QUOTES).split() for text in (expected_text, actual_text)]
    return difflib.SequenceMatcher(None, *word_lists, autojunk=False).ratio()


def time_reading(path):
    """Return the text of the PDF file at `path`, and the wall and CPU seconds of reading it."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    text = read_pdf(path)
    return text, time.perf_counter() - start_time, time.process_time() - start_cpu_time


def benchmark_pages(texts, directory):
    """Print the similarity and the times for one page from each of `texts`."""
    rng = random.Random(0)
    rows = []
    similarities = []
    for index, text in enumerate(texts):
        font_name = FONT_NAMES[index % len(FONT_NAMES)]
        font_points = rng.choice((9, 10, 11, 12))
        font = ImageFont.truetype(FONT_DIRECTORY / f"{font_name}.ttf", font_points * DPI / 72)
        angle = rng.uniform(-MAX_SKEW_DEGREES, MAX_SKEW_DEGREES)
        if index % 4 == index // 4 % 4:
            angle += 90 * (index // 4 % 3 + 1)
        page, expected_text = draw_page(" ".join(text.split()[200:1400]), font)
        path = directory / f"{index}.pdf"
        degrade_page(page, angle, seed=index).save(path, resolution=DPI, quality=JPEG_QUALITY)
        actual_text, seconds, cpu_seconds = time_reading(path)
        _, cached_seconds, _ = time_reading(path)
        similarities.append(measure_similarity(expected_text, actual_text))
        measurements = [f"{similarities[-1]:.1%}", f"{seconds:.1f}", f"{cpu_seconds:.1f}"]
        page_name = f"{font_name} {font_points} pt, {angle:.1f}°"
        rows.append([page_name, *measurements, f"{1000 * cached_seconds:.0f}"])
    rows.append(["mean", format_measurement(statistics.mean(similarities), ".1%", at_least=0.95)])
    print_table("Scanned pages", ["page", "word similarity", "s", "CPU s", "cached ms"], rows)


def main():
    """Run the benchmark on CUAD's test split, with an empty cache."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=12)
    page_count = parser.parse_args().pages
    contracts = json.loads((DATA_DIRECTORY / "cuad" / "test.json").read_bytes())["data"]
    texts = [contract["paragraphs"][0]["context"] for contract in contracts]
    long_texts = [text for text in texts if len(text.split()) > 1400]
    with tempfile.TemporaryDirectory() as directory:
        os.environ["CONTRACT_EVAL_CACHE"] = directory
        benchmark_pages(long_texts[:page_count], Path(directory))


if __name__ == "__main__":
    main()
