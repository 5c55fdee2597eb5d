"""Tables in PDF files, whose cells must keep their columns when some are empty."""

import pytest
from support.documents import write_pdf

from contract_eval.data.readers.pdf.text import read_pdf


def draw_cells(*cells, font_size=10):
    return "".join(f"BT /F1 {font_size} Tf {x} {y} Td ({text}) Tj ET\n" for x, y, text in cells)


def draw_check_mark(x, y):
    return f"{x} {y + 4} m {x + 3} {y} l {x + 9} {y + 8} l S "


HEADER = draw_cells((50, 700, "Duty"), (250, 700, "Buyer"), (400, 700, "Seller"))
FREIGHT = draw_cells((50, 680, "Freight"))
CUSTOMS = draw_cells((50, 660, "Customs"))
BUYER_MARK = draw_cells((255, 680, "X"))
SELLER_MARK = draw_cells((405, 660, "X"))
BORDERS = "".join(f"{x} 650 m {x} 715 l S " for x in (45, 245, 395, 545))
PROSE_LINE = "The parties have agreed to divide their duties as the table sets out, at their cost."
EXPECTED_TABLE = "Duty | Buyer | Seller\nFreight | X |\nCustoms | | X"


@pytest.fixture(params=[0, 3], ids=["alone", "after prose"])
def extract_text(request, tmp_path):
    def write_and_read(page, **options):
        text = read_pdf(write_pdf(tmp_path / "a.pdf", [preamble + page], **options))
        return text.removeprefix(f"{PROSE_LINE}\n" * line_count)

    line_count = request.param
    preamble = draw_cells(*((50, 780 - 11 * index, PROSE_LINE) for index in range(line_count)))
    return write_and_read


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(HEADER + FREIGHT + BUYER_MARK + CUSTOMS + SELLER_MARK, id="row by row"),
        pytest.param(HEADER + FREIGHT + CUSTOMS + SELLER_MARK + BUYER_MARK, id="marks last"),
        pytest.param(
            draw_cells((50, 700, "Duty"), (50, 680, "Freight"), (50, 660, "Customs"))
            + draw_cells(
                (250, 700, "Buyer"), (255, 680, "X"), (400, 700, "Seller"), (405, 660, "X")
            ),
            id="column by column",
        ),
        pytest.param(
            "BT /F1 10 Tf 20 TL 50 700 Td [(Duty) -17900 (Buyer) -12400 (Seller)] TJ "
            "T* [(Freight) -17300 (X)] TJ T* [(Customs) -31600 (X)] TJ ET",
            id="one text object for each row",
        ),
        pytest.param(
            BORDERS
            + HEADER
            + FREIGHT
            + draw_cells((370, 680, "X"))
            + CUSTOMS
            + draw_cells((520, 660, "X")),
            id="marks nearer to the next heading",
        ),
    ],
)
def test_marks_keep_their_columns(extract_text, page):
    assert extract_text(page) == EXPECTED_TABLE


def test_title_and_page_number_are_not_cells(extract_text):
    title, page_number = draw_cells((180, 725, "Annex")), draw_cells((330, 635, "7"))
    page = title + HEADER + FREIGHT + BUYER_MARK + CUSTOMS + SELLER_MARK + page_number
    assert extract_text(page) == f"Annex\n{EXPECTED_TABLE}\n7"


def test_drawn_check_marks_keep_their_columns(extract_text):
    page = HEADER + FREIGHT + CUSTOMS + draw_check_mark(255, 680) + draw_check_mark(405, 660)
    assert extract_text(page) == EXPECTED_TABLE.replace("X", "✓")


def test_form_fields_keep_their_columns(extract_text):
    annotations = "".join(
        f"<< /Type /Annot /Subtype /Widget /FT /Btn /AS /On /Rect [{x} {y} {x + 10} {y + 10}] >>"
        for x, y in [(255, 679), (405, 659)]
    )
    text = extract_text(HEADER + FREIGHT + CUSTOMS, annotations=annotations)
    assert text == EXPECTED_TABLE.replace("X", "☒")


def test_empty_corner_cell_and_empty_column_are_retained(extract_text):
    header = draw_cells((250, 700, "Buyer"), (400, 700, "Seller"))
    page = header + FREIGHT + draw_cells((405, 680, "X")) + CUSTOMS + SELLER_MARK
    assert extract_text(page) == "| Buyer | Seller\nFreight | | X\nCustoms | | X"


def test_table_continued_without_header_keeps_its_columns(extract_text):
    page = FREIGHT + BUYER_MARK + CUSTOMS + SELLER_MARK
    assert extract_text(page) == "Freight | X |\nCustoms | | X"


def test_wrapped_cell_stays_in_one_piece(extract_text):
    wrapped_row = draw_cells((50, 680, "Freight to the"), (50, 669, "port"), (250, 680, "USD 40"))
    page = HEADER + wrapped_row + draw_cells((50, 650, "Customs"), (400, 650, "USD 9"))
    assert extract_text(page).splitlines()[1:] == [
        "Freight to the port | USD 40 |",
        "Customs | | USD 9",
    ]


def test_wrapped_cell_stays_in_one_piece_with_marks_on_its_last_line(extract_text):
    wrapped_row = draw_cells((50, 686, "Freight to the"), (50, 675, "port"), (255, 675, "X"))
    text = extract_text(HEADER + wrapped_row + CUSTOMS + SELLER_MARK)
    assert text == EXPECTED_TABLE.replace("Freight", "Freight to the port")


def test_justified_monospaced_text_is_not_a_table(tmp_path):
    lines = [
        "Both   sides   shall   keep",
        "it             safe    here",
        "for    five    more    days",
    ]
    cells = [(50, 700 - 12 * index, line) for index, line in enumerate(lines)]
    path = write_pdf(tmp_path / "a.pdf", [draw_cells(*cells)])
    path.write_text(path.read_text().replace("/Helvetica", "/Courier  "))
    assert read_pdf(path).split() == " ".join(lines).split()
