"""Word and PDF files with features that text extractors commonly get wrong."""

import pytest
from support.input_errors import assert_input_error
from support.public_data import DATA_DIRECTORY, skip_without

from contract_eval.data.sources.documents import read_document

CORPUS_DIRECTORY = DATA_DIRECTORY / "cases" / "files"
pytestmark = skip_without(CORPUS_DIRECTORY)


@pytest.mark.parametrize(
    ("file_name", "expected_text", "unexpected_text"),
    [
        ("common-paper-cloud-service.docx", "8.1 Liability Caps", "9.1 Liability Caps"),
        ("section-break-number.docx", "2.1 The Keeper", "3."),
        ("dropdown.docx", "may not subcontract", "may may"),
        ("symbol.docx", "☑ The term renews", "☐ The term renews"),
        ("tick-bullet.docx", "☒ The term renews", "- "),
        ("pdf-tick.pdf", "☒ The agreement renews", "☒ The agreement ends"),
        ("struck.docx", "on 60 days", "30"),
        ("pdf-struck.pdf", "Fees are due monthly.", "\n"),
        ("hidden.docx", "capped", "Drafting"),
        ("unused-header.docx", "Fees", "BINDING"),
        ("equation.docx", "1/12", "112"),
        ("superscript.docx", "$50,000^{1}", "0001"),
        ("number-field.docx", "2. Late", "AUTONUM"),
        ("pdf-value-order.pdf", "leave on 30 days", "9030"),
        ("pdf-value-order.pdf", "within 90 days", "9030"),
        ("pdf-typed.pdf", "law: Scotland", "\n"),
        ("pdf-logo-page.pdf", "[image]\n\nThe service lasts one year.", "[illegible]"),
        ("strict.docx", "two years", "\n"),
        ("dead-link.docx", "Fees", "\n"),
    ],
)
def test_extracted_text_matches_rendered_page(file_name, expected_text, unexpected_text):
    text = read_document(CORPUS_DIRECTORY / file_name)
    assert expected_text in text
    assert unexpected_text not in text


def test_attachment_error_names_file_and_cause():
    with assert_input_error("pdf-clip.pdf", "attached"):
        read_document(CORPUS_DIRECTORY / "pdf-clip.pdf")


@pytest.mark.usefixtures("ocr_cache")
def test_scan_in_word_file_is_read_by_ocr():
    assert "capped at 9,000 pounds" in read_document(CORPUS_DIRECTORY / "word-scan.docx")
