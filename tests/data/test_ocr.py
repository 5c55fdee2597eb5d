"""OCR of scanned pages and large images: what needs it, what it reads, and its cache."""

import io
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import matplotlib
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from support.documents import draw_pdf_text, write_pdf
from support.input_errors import assert_input_error

from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.ocr import recognition
from contract_eval.data.readers.ocr.images import read_image
from contract_eval.data.readers.ocr.reading_order import arrange_text
from contract_eval.data.readers.ocr.usage import track_ocr_usage
from contract_eval.data.readers.pdf.text import read_pdf

FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
FONT = ImageFont.truetype(FONT_DIRECTORY / "DejaVuSans.ttf", 28)
TERMS = "Notice is 30 days.\nThe cap is $5,000."
CLAUSE = "\n".join(["The Recipient shall keep the Information secret at all times."] * 5)
INVISIBLE = "3 Tr "


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRACT_EVAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ocr"


def draw_image(text, size=(340, 110)):
    image = Image.new("L", size, "white")
    ImageDraw.Draw(image).multiline_text((20, 15), text, "black", FONT, spacing=14)
    return image


def write_scan(path, image):
    """Write a PDF whose only page is `image` at 200 dpi, with enough margin to be a large image."""
    page = Image.new("L", (max(image.width, 460), max(image.height, 460)), "white")
    page.paste(image)
    page.save(path, resolution=200)
    return path


def encode_png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def embed_image(image, x, y, width, height):
    """Return the content stream operators that draw the grayscale `image`."""
    header = f"/W {image.width} /H {image.height} /BPC 8 /CS /G /F /AHx"
    return f"q {width} 0 0 {height} {x} {y} cm BI {header} ID {image.tobytes().hex()}> EI Q\n"


PAPER = Image.new("L", (16, 16), 245)
PAGE_IMAGE = embed_image(PAPER, 0, 0, 612, 792)
# Vertical strokes, which have the texture of lines of text.
PRINTED_PAGE_IMAGE = embed_image(Image.frombytes("L", (200, 8), b"\0\xff" * 800), 0, 0, 612, 792)


@pytest.mark.parametrize(
    ("page", "expected_count"),
    [
        pytest.param(PAGE_IMAGE, 1, id="scan"),
        pytest.param(PAGE_IMAGE + draw_pdf_text("Page 2 of 2"), 1, id="scan with page number"),
        pytest.param(PRINTED_PAGE_IMAGE + draw_pdf_text(CLAUSE), 1, id="scan with typed values"),
        pytest.param(
            "".join(embed_image(PAPER, 0, y, 612, 12) for y in range(0, 792, 12)),
            1,
            id="scan in strips",
        ),
        pytest.param(
            PRINTED_PAGE_IMAGE + INVISIBLE + draw_pdf_text("Page 2"), 1, id="incomplete text layer"
        ),
        pytest.param("9 9 2 2 re f\n" * 200, 1, id="outlined glyphs"),
        pytest.param(
            draw_pdf_text(CLAUSE) + embed_image(PAPER, 40, 300, 300, 200), 1, id="large image"
        ),
        pytest.param(
            PAGE_IMAGE + draw_pdf_text(CLAUSE) + embed_image(PAPER, 40, 300, 450, 30),
            1,
            id="large image on a letterhead",
        ),
        pytest.param(PAGE_IMAGE + draw_pdf_text(CLAUSE), 0, id="letterhead"),
        pytest.param(PRINTED_PAGE_IMAGE + INVISIBLE + draw_pdf_text(CLAUSE), 0, id="text layer"),
        pytest.param(PAGE_IMAGE + INVISIBLE + draw_pdf_text("By: Ann"), 0, id="short text layer"),
        pytest.param(draw_pdf_text("By: Ann") + PAGE_IMAGE, 0, id="text layer under the scan"),
        pytest.param(embed_image(PAPER, 40, 700, 120, 70), 0, id="logo"),
    ],
)
def test_only_scans_and_large_images_need_ocr(tmp_path, page, expected_count):
    with track_ocr_usage(defer=True) as usage:
        text = read_pdf(write_pdf(tmp_path / "a.pdf", [page]))
    assert usage.deferred_count == expected_count
    assert text


@pytest.mark.parametrize("angle", [4, 90, 180, 268])
def test_skewed_or_rotated_scan_is_read(tmp_path, angle):
    image = draw_image(TERMS).rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    assert read_pdf(write_scan(tmp_path / "a.pdf", image)) == TERMS


def test_large_image_is_read_at_its_position_in_the_page(tmp_path):
    last_line = "BT /F1 9 Tf 40 500 Td (Signed.) Tj ET"
    image = embed_image(draw_image(TERMS, (1020, 110)), 40, 600, 367, 40)
    path = write_pdf(tmp_path / "a.pdf", [draw_pdf_text("Terms") + last_line + "\n" + image])
    assert read_pdf(path) == f"Terms\n{TERMS}\nSigned."


def test_line_without_unicode_mapping_is_read_and_the_others_are_unchanged(tmp_path):
    page = draw_pdf_text("Terms") + "BT /F2 12 Tf 40 700 Td (Notice is 30 days) Tj ET"
    unicode_map = "1 beginbfrange <20> <7e> <e020> endbfrange"
    path = write_pdf(tmp_path / "a.pdf", [page, unicode_map])
    font = "/F2 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /ToUnicode 7 0 R >> /F1 <<"
    path.write_text(path.read_text().replace("/F1 <<", font))
    assert read_pdf(path) == "Terms\nNotice is 30 days"


def test_checkboxes_of_a_scan_are_read(tmp_path):
    image = draw_image("☐ Renews  ☒ Expires", (360, 70))
    assert read_pdf(write_scan(tmp_path / "a.pdf", image)) == "☐ Renews ☒ Expires"


@pytest.mark.parametrize("font_size", [30, 40])
def test_round_letters_are_not_checkboxes(tmp_path, font_size):
    font = ImageFont.truetype(FONT_DIRECTORY / "DejaVuSans-Bold.ttf", font_size)
    image = Image.new("L", (420, 70), "white")
    ImageDraw.Draw(image).text((20, 10), "Book D or o good", "black", font)
    image = image.rotate(-2.8, Image.Resampling.BICUBIC, fillcolor=255)
    text = read_pdf(write_scan(tmp_path / "a.pdf", image.filter(ImageFilter.GaussianBlur(0.7))))
    assert text == "Book D or o good"


def test_black_bar_is_a_redaction_unless_it_has_white_text(tmp_path):
    image = draw_image("\n\nThe fee is 900 a year.", (380, 150))
    drawing = ImageDraw.Draw(image)
    drawing.rectangle((20, 10, 360, 50), fill="black")
    drawing.text((30, 14), "Fees", "white", FONT)
    drawing.rectangle((164, 95, 226, 128), fill="black")
    assert read_pdf(write_scan(tmp_path / "a.pdf", image)) == "Fees\nThe fee is [redacted] a year."


def test_blank_scan_has_no_text(tmp_path):
    assert read_pdf(write_scan(tmp_path / "a.pdf", draw_image(""))) == ""


def test_illegible_scan_is_rejected(tmp_path):
    text = "\n".join(["The Recipient shall keep it all secret."] * 8)
    image = draw_image(text, (580, 350)).filter(ImageFilter.GaussianBlur(4))
    with assert_input_error("a.pdf, page 1", "illegible"):
        read_pdf(write_scan(tmp_path / "a.pdf", image))


def test_large_logo_is_not_illegible_text():
    image = Image.new("RGB", (380, 430), "white")
    drawing = ImageDraw.Draw(image)
    drawing.polygon([(15, 10), (120, 20), (155, 120), (70, 110)], fill="red")
    drawing.polygon([(55, 125), (160, 135), (305, 212), (65, 235)], fill="darkgreen")
    drawing.pieslice((70, 80, 325, 425), -10, 182, fill="red")
    drawing.ellipse((225, 255, 288, 322), fill="white")
    assert read_image(encode_png(image), "a.html") == "[image]"


def test_image_with_transparent_background_is_read():
    image = Image.new("RGBA", (200, 50))
    ImageDraw.Draw(image).text((10, 8), "Net 30 days", "black", FONT)
    assert read_image(encode_png(image), "a.html", size=(400, 100)) == "Net 30 days"


@pytest.mark.parametrize("size", [None, (120, 70)])
def test_small_image_leaves_a_placeholder(size):
    assert read_image(encode_png(draw_image("Acme", (160, 60))), "a.html", size) == "[image]"


def test_large_image_that_cannot_be_decoded_is_rejected():
    with assert_input_error("a.docx, image 1", "cannot be decoded"):
        read_image(b"<svg/>", "a.docx, image 1", size=(400, 400))


def test_missing_extra_is_reported_with_its_install_command(tmp_path, monkeypatch):
    def raise_not_found():
        raise metadata.PackageNotFoundError("rapidocr")

    monkeypatch.setattr(recognition, "_get_engine_version", raise_not_found)
    with assert_input_error("a.pdf, page 2", "pip install '.[ocr]'"):
        read_pdf(write_pdf(tmp_path / "a.pdf", [draw_pdf_text(CLAUSE), PAGE_IMAGE]))


def test_second_load_reads_a_private_cache_and_imports_no_ocr_library(
    tmp_path, cache_directory, capsys
):
    path = write_scan(tmp_path / "a.pdf", draw_image(TERMS))
    with track_ocr_usage() as usage:
        read_pdf(path)
    assert usage.image_count == 1
    assert capsys.readouterr().err == f"Running OCR on {path}, page 1 of 1\n"
    if os.name == "posix":
        modes = [
            entry.stat().st_mode & 0o777 for entry in (cache_directory, *cache_directory.iterdir())
        ]
        assert modes == [0o700, 0o600]

    script = (
        "import pathlib, sys\n"
        "from contract_eval.data.readers.pdf.text import read_pdf\n"
        "print(read_pdf(pathlib.Path(sys.argv[1])))\n"
        "assert not {'cv2', 'onnxruntime', 'rapidocr'} & set(sys.modules)"
    )
    renamed_path = path.rename(tmp_path / "b.pdf")
    output = subprocess.check_output([sys.executable, "-c", script, renamed_path], text=True)
    assert output == f"{TERMS}\n"


def test_corrupt_cache_entry_is_replaced(tmp_path, cache_directory):
    path = write_scan(tmp_path / "a.pdf", draw_image("Net 30"))
    read_pdf(path)
    (entry,) = cache_directory.iterdir()
    entry.write_text("{")
    assert read_pdf(path) == "Net 30"
    assert "Net 30" in entry.read_text()


def make_fragments(*cells):
    return [
        PositionedText(BoundingBox(x, -12 * row - 10, x + 5 * len(text), -12 * row), text)
        for x, row, text in cells
    ]


def test_columns_of_prose_are_read_one_after_the_other():
    title = "AN AGREEMENT WHOSE TITLE SPANS BOTH OF THE COLUMNS"
    cells = [(x, row, f"this is line {row} at {x}") for x in (0, 150) for row in range(1, 5)]
    text = arrange_text(make_fragments((0, 0, title), *reversed(cells)), rules=[])
    assert text.splitlines() == [title, *(line for _, _, line in cells)]


def test_columns_of_prose_stay_apart_where_a_line_is_detected_in_pieces():
    cells = [(x, row, f"this is line {row} at {x}") for x in (0, 150) for row in range(6)]
    cells[2:3] = [(0, 2, "in"), (15, 2, "pieces")]
    text = arrange_text(make_fragments(*cells), rules=[])
    assert text.split() == " ".join(line for _, _, line in cells).split()


def test_clause_numbers_form_no_column():
    fragments = make_fragments((0, 0, "1."), (30, 0, "Term"), (0, 1, "2."), (30, 1, "Fees due"))
    assert arrange_text(fragments, rules=[]) == "1. Term\n2. Fees due"


def test_table_keeps_its_columns_and_joins_wrapped_cells_between_rules():
    fragments = make_fragments(
        *[(0, 0, "Duty"), (100, 0, "Buyer"), (200, 0, "Seller")],
        *[(0, 1, "Freight to"), (205, 1, "X"), (0, 2, "the port")],
        *[(0, 3, "Customs"), (105, 3, "X")],
    )
    rules = [BoundingBox(0, y, 250, y) for y in (-11, -35)]
    assert arrange_text(fragments, rules).splitlines() == [
        "Duty | Buyer | Seller",
        "Freight to the port | | X",
        "Customs | X |",
    ]
