"""Text extraction from HTML files and EDGAR submissions."""

import base64
import binascii
import gzip

import pytest
from support.documents import write_text
from support.input_errors import assert_input_error
from support.text_images import SCAN_TEXT, make_text_image

from contract_eval.data.sources.documents import read_document

LONG_TEXT = "The parties agree as follows. " * 70
COUNTER_STYLE = """<style>
    ol {counter-reset: clause; list-style: none}
    li::before {counter-increment: clause; content: counters(clause, ".")}
</style>"""


@pytest.fixture
def read_page(tmp_path):
    """Return a function that writes a file and returns its text, with single spaces."""

    def read(content, name="a.html"):
        path = tmp_path / "contracts" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return " ".join(read_document(path).split())

    return read


@pytest.mark.parametrize(
    ("html", "expected_text"),
    [
        ("<title>t</title><script>x()</script><p>£5 &amp; a<span>b</span>", "£5 & ab"),
        ("<p>On <del>30</del><s>45</s>60<i style='display: none'>a note</i> days", "On 60 days"),
        ("<style>.cut {text-decoration: line-through}</style><b class=cut>30</b>60", "60"),
        ("<style>@media print {b {display: none}}</style><b>Seen</b>", "Seen"),
        ("500<sup>1</sup> <input type=checkbox checked> a <input value=9>", "500^{1} ☒ a 9"),
        ("<select><option>may<option selected>may not</select>", "may not"),
        ("5<span style='vertical-align: super'>1</span>", "5^{1}"),
        ("<style>b::before {content: '\\2611 '}</style><b>Sole</b>", "☑Sole"),
        ("<style>b::before {content: 'wide'; visibility: hidden}</style><b>Sole</b>", "Sole"),
        ("<style>ol {list-style-type: lower-roman}</style><ol><li>One</ol>", "i. One"),
        ("<p style='display: flex'><b>100</b><b>12</b>", "100 12"),
        ("<table><tr><td rowspan=2>A<td>1<tr><td>2</table>", "A | 1 | A | 2 |"),
        ("<ol type=a start=2><li>One<li>Two</ol>", "b. One c. Two"),
        ("<table><tr><td>One<br>cell<td>Another</table>", "One cell | Another |"),
        ("<ol type=a><li value=3>One<li>Two</ol>", "c. One d. Two"),
        ("<ol reversed><li>One<li>Two</ol>", "2. One 1. Two"),
        ("<ol type=I><li>One<li type=a>Two<li hidden>No<li>Three</ol>", "I. One b. Two III. Three"),
        ("<ol style='list-style: none'><li>(a) One</ol>", "(a) One"),
        (
            f"{COUNTER_STYLE}<ol><li>A<ol><li>B<li>C</ol><li>D<ol><li>E</ol></ol>",
            "1 A 1.1 B 1.2 C 2 D 2.1 E",
        ),
        (
            "<style>h2 {counter-increment: a; counter-reset: b} p {counter-increment: b}"
            "p:before {content: counter(a) '(' counter(b, lower-alpha) ')'}</style>"
            "<h2>A</h2><p>B<p>C<h2>D</h2><p>E",
            "A 1(a) B 1(b) C D 2(a) E",
        ),
        ("<style>b:before {content: attr(n) '\\002022'}</style><b n=4>A</b>", "4•A"),
        ("<style>.cut {display: none} p {display: block}</style><p class=cut>No<p>Yes", "Yes"),
        ("<style>p {display: none} .a {display: block !important}</style><p class=a>Yes", "Yes"),
        ("<style media=print>p {display: none}</style><p>Yes", "Yes"),
        (
            "<style>.wide {display: none} @media (min-width: 48em) {.wide {display: block} "
            ".narrow {display: none}}</style><p class=wide>Yes<p class=narrow>No",
            "Yes",
        ),
        ("<font face=Wingdings>&#253;&#168;</font> <font face='Symbol'>&#163;</font> 5", "☒☐ ≤ 5"),
        ("<style>.box {font: 9pt 'Wingdings 2', serif}</style><p class=box><b>R</b>", "☑"),
        ("<b style='font-family: Symbol'>&#179;<i style='font-family: Times'>a</i></b>", "≥a"),
        ("<p style='font-family: Arial, Symbol'>a &#179;", "a ³"),
        ("<p>One\f<s>No</s>Two&#1;<s>No</s>Three", "One Two Three"),
        ("<script></script><body style='display: none'><p>Yes<p hidden>No", "Yes"),
        ("<body><p>One</body></html><p>Two", "One Two"),
        ("<div><font>" * 700 + "Deep", "Deep"),
        ('<p>A<template id="B:0"></template><p>C</p><div hidden id="S:0">B</div>', "A B C"),
    ],
    ids=lambda value: value[:40],
)
def test_text_matches_rendered_page(read_page, html, expected_text):
    assert read_page(html) == expected_text


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ("<meta charset=windows-1251>", "cp1251", "Договор"),
        ("<meta content='text/html; charset=Shift_JIS'>", "cp932", "契約①"),
        ("<meta charset='ISO-8859-1'>", "cp1252", "“€5”"),
        ("<meta charset=windows-1252>", "utf-8", "“café”"),
        ("", "cp1252", "“café” § 4"),
        ("", "utf-16", "北京"),
    ],
)
def test_page_is_decoded_in_its_encoding(read_page, declaration, encoding, text):
    assert read_page(f"{declaration}<p>{text}".encode(encoding)) == text


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("<p>Договор".encode("cp1251"), "not UTF-8"),
        ("<p>Terms<iframe src=terms.html></iframe>", "frame"),
        (f"<p>{LONG_TEXT}<iframe src='http://127.0.0.1:9/a' height=600></iframe>", "frame"),
        ("<frameset><frame src=terms.html></frameset>", "frame"),
        ("<p>Terms<embed src=terms.pdf>", "embedded"),
        (f"<p>{LONG_TEXT}<img src='http://127.0.0.1:9/p.png' width=800 height=300>", "'p.png'"),
        (f"<p>{LONG_TEXT}<img src=signature.png style='height: 11in'>", "'signature.png'"),
        ("<p>Exhibit 10.1<img src=p1.jpg><img src=p2.jpg>", "'p1.jpg'"),
        (f"<p>{LONG_TEXT}<hr style='page-break-after: always'><img src=p9.jpg>9", "'p9.jpg'"),
        (f"<script></script><h1>Terms</h1><div hidden>{LONG_TEXT}</div>", "script"),
        ("<div>" * 3000 + "Deep", "unclosed tags"),
        ("<img src=logo.png width=90 height=30>", "no text"),
    ],
    ids=lambda value: value[-30:],
)
def test_page_with_unreadable_content_is_rejected(read_page, content, expected_message):
    with assert_input_error("a.html", expected_message):
        read_page(content)


@pytest.mark.parametrize(
    ("html", "expected_suffix"),
    [
        ("<iframe src=a.html style='display: none'></iframe>", ""),
        ("<iframe src=a.html width=0 height=0></iframe>", ""),
        ("<div hidden><object data=a.pdf></object></div>", ""),
        ("<iframe src='http://127.0.0.1:9/chat'></iframe>", "[frame]"),
        ("<img src=pixel.gif width=1 height=1>", ""),
        ("<img src=g1.jpg width=120 height=40>", "[image]"),
        ("<img src=g1.jpg>", "[image]"),
        ("<main></main><img src=hero.jpg width=1600 height=900>", "[image]"),
        ("<nav><img src=banner.jpg width=900 height=200></nav>", "[image]"),
        (
            "<img src=p1.jpg width=850 height=1100>"
            "<div><font style='font-size:1pt;color:white'>Fees are due.</font></div>",
            "Fees are due.",
        ),
    ],
)
def test_frame_or_image_without_content_does_not_reject_page(read_page, html, expected_suffix):
    assert read_page(f"<p>{LONG_TEXT}</p>{html}") == (LONG_TEXT + expected_suffix).strip()


@pytest.mark.usefixtures("ocr_cache")
def test_large_embedded_and_local_images_are_read_by_ocr(tmp_path, read_page):
    image = make_text_image()
    write_text(tmp_path / "contracts" / "a_files" / "page 1.png", "").write_bytes(image)
    data_url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    html = f"A<img src='{data_url}'>B<img src='a_files/page%201.png' width=700>C"
    assert read_page(html) == f"A {SCAN_TEXT} B {SCAN_TEXT} C"
    assert read_page(f"A <img src='{data_url}' width=60>") == "A [image]"


@pytest.mark.parametrize("url", ["../page.png", "link.png", "{directory}/page.png"])
def test_image_outside_the_directory_is_not_read(tmp_path, read_page, url):
    (tmp_path / "page.png").write_bytes(make_text_image())
    (tmp_path / "contracts").mkdir()
    (tmp_path / "contracts" / "link.png").symlink_to(tmp_path / "page.png")
    with assert_input_error("not in its directory"):
        read_page(f"A<img src='{url.format(directory=tmp_path)}' width=800 height=200>")


def wrap_in_sgml(document_type, body):
    return f"<DOCUMENT>\n<TYPE>{document_type}\n<SEQUENCE>2\n<TEXT>\n{body}\n</TEXT>\n</DOCUMENT>\n"


def test_edgar_exhibit_is_read_in_windows_1252(read_page):
    html_exhibit = wrap_in_sgml("EX-2.1", "<HTML><TITLE>t</TITLE><P>Nestlé’s <B>fee</B></HTML>")
    assert read_page(html_exhibit.encode("cp1252"), "a.htm").endswith("Nestlé’s fee")
    assert read_page(html_exhibit.encode("cp1252"), "a.txt") == "Nestlé’s fee"
    text_exhibit = wrap_in_sgml("EX-10", "Nestlé’s fee")
    assert read_page(text_exhibit.encode("cp1252"), "a.txt") == " ".join(text_exhibit.split())
    assert read_page("The “Buyer” – § 4".encode("cp1252"), "a.txt") == "The “Buyer” – § 4"


@pytest.mark.usefixtures("ocr_cache")
def test_edgar_submission_is_read_with_its_attached_images(read_page):
    image = make_text_image()
    lines = (binascii.b2a_uu(image[start : start + 45]) for start in range(0, len(image), 45))
    submission = (
        "<SEC-DOCUMENT>1.txt\n"
        + wrap_in_sgml("8-K", "Item 1.01")
        + wrap_in_sgml("EX-10.1", "<html><p>Exhibit<img src=p1.png></html>")
        + wrap_in_sgml("GRAPHIC", f"begin 644 p1.png\n{b''.join(lines).decode()}\nend")
        + wrap_in_sgml("EX-101.SCH", "<XBRL><schema/></XBRL>")
    )
    assert read_page(submission, "a.txt") == f"Item 1.01 Exhibit {SCAN_TEXT}"


@pytest.mark.parametrize("name", ["a.htm", "a.txt"])
def test_gzip_encoded_download_is_decompressed(read_page, monkeypatch, name):
    content = gzip.compress("<html><p>The “Buyer” pays.".encode("cp1252") + b" " * 200)
    assert read_page(content, name) == "The “Buyer” pays."
    with assert_input_error("corrupt gzip"):
        read_page(content[:-12], name)
    monkeypatch.setattr("contract_eval.data.readers.encodings.MAX_DOCUMENT_BYTES", 100)
    with assert_input_error("once decompressed"):
        read_page(content, name)
