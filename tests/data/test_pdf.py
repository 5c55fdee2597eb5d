"""Text extraction from PDF files, whose pages are written as content stream operators."""

import pypdfium2
import pytest
from support.documents import draw_pdf_image, draw_pdf_text, write_pdf
from support.input_errors import assert_input_error

from contract_eval.data.readers.pdf.text import read_pdf


def draw_text_at(x, y, text, font_size=10):
    return f"BT /F1 {font_size} Tf {x} {y} Td ({text}) Tj ET\n"


def make_annotation(subtype, rect, entries=""):
    return f"<< /Type /Annot /Subtype /{subtype} /Rect [{rect}] {entries} >>"


CLAUSE = "\n".join(["The Recipient shall keep the Information secret (always)."] * 5)
LAST_LINE_TEXT = "The rest of the agreement runs on below, across the whole page."
LAST_LINE = draw_text_at(40, 660, LAST_LINE_TEXT)
# "Leave on 30 60 days.", in which the shapes below target the "30".
NOTICE_PAGE = (
    draw_text_at(40, 700, "Leave on")
    + draw_text_at(86, 700, "30")
    + draw_text_at(100, 700, "60 days.")
    + LAST_LINE
)
STRIKEOUT = "86 703 11 0.6 re f "
UNDERLINE = "86 698 11 0.6 re f "
PAGE_WIDE_RULE = "20 703 570 0.6 re f "
MASK = "85 696 13 14 re f "
SET_WHITE = "1 g "
SET_BLACK = "0 g "
CHECKED_SQUARE = "40 698 12 12 re S 42 700 m 50 708 l S "


@pytest.fixture
def extract_text(tmp_path):
    def write_and_read(pages, **options):
        return read_pdf(write_pdf(tmp_path / "a.pdf", pages, **options))

    return write_and_read


def test_pages_are_joined_and_blank_page_is_skipped(extract_text):
    first_page = draw_pdf_text("A non-\ndisclosure deed") + draw_pdf_image(60, 60)
    text = extract_text([first_page, "", draw_pdf_text(CLAUSE)])
    assert text == f"A non-\ndisclosure deed\n[image]\n\n{CLAUSE}"


def test_form_field_value_is_read(extract_text):
    text = extract_text([draw_pdf_text("Term:")], field_value="five years")
    assert text.split() == ["Term:", "five", "years"]


def test_encrypted_file_is_rejected(extract_text):
    password_hash = "ab" * 32
    trailer = (
        f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{password_hash}> /U <{password_hash}> "
        ">> /ID [<00><00>]"
    )
    with assert_input_error("a.pdf", "encrypted"):
        extract_text([draw_pdf_text(CLAUSE)], trailer=trailer)


def test_file_with_attachment_is_rejected(tmp_path):
    document = pypdfium2.PdfDocument(write_pdf(tmp_path / "a.pdf", [draw_pdf_text(CLAUSE)]))
    document.new_attachment("schedule.txt").set_data(b"Fees")
    document.save(tmp_path / "b.pdf")
    document.close()
    with assert_input_error("b.pdf", "attached"):
        read_pdf(tmp_path / "b.pdf")


@pytest.mark.parametrize(
    ("page", "expected_text"),
    [
        pytest.param(NOTICE_PAGE + STRIKEOUT, "Leave on 60 days.", id="strikeout"),
        pytest.param(NOTICE_PAGE + UNDERLINE, "Leave on 30 60 days.", id="underline"),
        pytest.param(NOTICE_PAGE + PAGE_WIDE_RULE, "Leave on 30 60 days.", id="page-wide rule"),
        pytest.param(NOTICE_PAGE + SET_WHITE + MASK, "Leave on 60 days.", id="white mask"),
        pytest.param(NOTICE_PAGE + MASK, "Leave on [redacted] 60 days.", id="black mask"),
        pytest.param(MASK + NOTICE_PAGE, "Leave on [redacted] 60 days.", id="black on black"),
        pytest.param(
            NOTICE_PAGE + SET_WHITE + MASK + SET_BLACK + draw_text_at(86, 700, "45"),
            "Leave on 45 60 days.",
            id="text over white mask",
        ),
        pytest.param(
            NOTICE_PAGE + SET_WHITE + draw_text_at(200, 700, "a tag"),
            "Leave on 30 60 days.",
            id="white on white",
        ),
        pytest.param(
            NOTICE_PAGE + "190 690 90 25 re S " + SET_WHITE + draw_text_at(200, 700, "a tag"),
            "Leave on 30 60 days.",
            id="white inside a border",
        ),
        pytest.param(
            NOTICE_PAGE + "200 703 40 0.6 re f " + SET_WHITE + draw_text_at(200, 700, "a tag"),
            "Leave on 30 60 days.",
            id="white crossed by a stroke",
        ),
        pytest.param(
            "0.3 g 30 690 200 25 re f "
            + SET_WHITE
            + draw_text_at(40, 700, "Fees")
            + SET_BLACK
            + LAST_LINE,
            "Fees",
            id="white on gray",
        ),
        pytest.param(
            NOTICE_PAGE + "3 Tr " + draw_text_at(200, 700, "a tag"),
            "Leave on 30 60 days.",
            id="invisible render mode",
        ),
        pytest.param(
            draw_text_at(40, 700, "Pay in ______ days.") + LAST_LINE + draw_text_at(75, 701, "45"),
            "Pay in 45 days.",
            id="value in blank",
        ),
        pytest.param(
            draw_text_at(40, 700, "Pay ______ for ____ days.")
            + LAST_LINE
            + draw_text_at(62, 701, "9")
            + draw_text_at(115, 701, "24"),
            "Pay 9 for 24 days.",
            id="two values on one line",
        ),
        pytest.param(
            draw_text_at(40, 700, "The law of") + LAST_LINE + draw_text_at(95, 700, "Wales"),
            "The law of Wales",
            id="value at end of line",
        ),
        pytest.param(
            draw_text_at(40, 700, "One.") + LAST_LINE + draw_text_at(40, 680, "Two."),
            "One.\nTwo.",
            id="line drawn out of order",
        ),
        pytest.param(
            draw_text_at(40, 700, "Cap 500") + draw_text_at(77, 704, "1", font_size=6) + LAST_LINE,
            "Cap 500^{1}",
            id="superscript",
        ),
        pytest.param(
            CHECKED_SQUARE + draw_text_at(60, 700, "Renews") + LAST_LINE,
            "☒ Renews",
            id="vector checkbox",
        ),
    ],
)
def test_extracted_text_matches_rendered_page(extract_text, page, expected_text):
    assert extract_text([page]) == f"{expected_text}\n{LAST_LINE_TEXT}"


@pytest.mark.parametrize(
    ("page", "annotation", "expected_text"),
    [
        pytest.param(
            NOTICE_PAGE,
            make_annotation("StrikeOut", "85 697 98 709"),
            "Leave on 60 days.",
            id="strikeout",
        ),
        pytest.param(
            draw_text_at(40, 700, "Law:") + LAST_LINE,
            make_annotation("FreeText", "70 695 170 712", "/Contents (Wales)"),
            "Law: Wales",
            id="free text",
        ),
        pytest.param(
            draw_text_at(40, 700, "Law") + LAST_LINE,
            make_annotation("Text", "70 695 90 712", "/Contents (Ask Jo)"),
            "Law",
            id="comment",
        ),
        pytest.param(
            draw_text_at(60, 700, "Renews") + LAST_LINE,
            make_annotation("Widget", "40 698 52 710", "/FT /Btn /AS /On"),
            "☒ Renews",
            id="checkbox field",
        ),
    ],
)
def test_annotations_are_applied_to_text(extract_text, page, annotation, expected_text):
    assert extract_text([page], annotations=annotation) == f"{expected_text}\n{LAST_LINE_TEXT}"


def test_overlays_are_applied_on_rotated_page(extract_text):
    rotate_content = "0 1 -1 0 760 0 cm "
    page = rotate_content + NOTICE_PAGE + STRIKEOUT + draw_text_at(140, 700, "net")
    assert extract_text([page], rotation=90).startswith("Leave on 60 days. net\n")


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_page_displayed_at_wrong_rotation_keeps_reading_order(extract_text, rotation):
    text = extract_text([NOTICE_PAGE], rotation=rotation)
    assert text.startswith("Leave on 30 60 days.\nThe rest")


def test_columns_keep_reading_order(extract_text):
    columns = [["Signed by:", "Name of it", "Title"], ["Agreed by:", "Name:", "Date"]]
    page = "".join(
        draw_text_at(40 + 70 * column_index, 700 - 12 * row_index, cell)
        for column_index, column in enumerate(columns)
        for row_index, cell in enumerate(column)
    )
    expected_words = [word for column in columns for cell in column for word in cell.split()]
    assert extract_text([page]).split() == expected_words


@pytest.mark.parametrize("offset", [0, 0.4])
@pytest.mark.parametrize("is_copy_last", [False, True])
def test_text_drawn_twice_is_read_once(extract_text, offset, is_copy_last):
    def draw_line(shift):
        words = ["Royalties", "shall fall off", "in", "all", "of", "the", "Territories"]
        x_values = [40, 85, 143, 154, 167, 179, 196]
        return "".join(
            draw_text_at(x + shift, 700 + shift, word)
            for x, word in zip(x_values, words, strict=True)
        )

    parts = [LAST_LINE, draw_line(offset)] if is_copy_last else [draw_line(offset), LAST_LINE]
    text = extract_text([draw_line(0) + "".join(parts)])
    assert text == f"Royalties shall fall off in all of the Territories\n{LAST_LINE_TEXT}"


def test_text_repeated_at_another_position_is_retained(extract_text):
    page = draw_text_at(40, 700, "Not applicable") + draw_text_at(40, 688, "Not applicable")
    assert extract_text([page]) == "Not applicable\nNot applicable"


def test_value_over_a_word_does_not_split_it(extract_text):
    page = draw_text_at(40, 700, "Finance Manager signs") + LAST_LINE
    annotation = make_annotation("FreeText", "95 697 105 709", "/Contents (JB)")
    text = extract_text([page], annotations=annotation)
    assert text == f"Finance Manager JB signs\n{LAST_LINE_TEXT}"


def test_initials_stay_on_their_line_in_a_font_with_a_tall_bounding_box(tmp_path):
    page = (
        draw_text_at(40, 700, "Ann Lee, Captain")
        + draw_text_at(40, 682, "Bo Ng, Public Safety Finance Manager")
        + LAST_LINE
        + draw_text_at(122, 701, "AL", font_size=4)
    )
    path = write_pdf(tmp_path / "a.pdf", [page])
    tall_font = (
        "/BaseFont /Tall /FontDescriptor << /Flags 32 /ItalicAngle 0 /StemV 80 /CapHeight 700 "
        "/Ascent 3117 /Descent -2463 /FontBBox [-1475 -2463 2867 3117] >>"
    )
    path.write_text(path.read_text().replace("/BaseFont /Helvetica", tall_font))
    assert read_pdf(path).startswith("Ann Lee, Captain AL\nBo Ng, Public Safety Finance Manager\n")


def test_value_above_the_rule_after_a_caption_follows_the_caption(extract_text):
    form = (
        draw_text_at(40, 730, "Name:") + "80 727 150 0.6 re f " + draw_text_at(40, 700, "Title:")
    ) + "80 697 150 0.6 re f "
    values = draw_text_at(90, 710, "Counsel") + draw_text_at(90, 741, "Ann Lee")
    text = extract_text([form + LAST_LINE + values])
    assert text == f"Name: Ann Lee\nTitle: Counsel\n{LAST_LINE_TEXT}"
