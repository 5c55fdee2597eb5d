"""Text extraction from RTF files."""

import pytest
from support.input_errors import assert_input_error
from support.text_images import SCAN_TEXT, make_text_image

from contract_eval.data.readers.rtf.text import read_rtf

HEADER = (
    rb"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0\fswiss Arial;}"
    rb"{\f1\fnil\fcharset2{\*\panose 05}Wingdings;}{\f2\fcharset204 Arial Cyr;}}"
)


@pytest.fixture
def read_body(tmp_path):
    def read(body, ending=b"}"):
        (tmp_path / "a.rtf").write_bytes(HEADER + body + ending)
        return read_rtf(tmp_path / "a.rtf")

    return read


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        (rb"{\listtext 2.1\tab}Caf\'e9 \u8805? 5\strike0 \par Next", "2.1\tCafé ≥ 5\nNext"),
        (b"Caf\xe9 {\\f2 \xc4\xe0}", "Café Да"),
        (rb"\uc2\u-10179??\u-8704\'3f\'3f \{a\} \\", "😀 {a} \\"),
        (
            rb"On {\strike 30}{\deleted 45\tab}\v note\par\v0 60 \striked1 x\plain days",
            "On 60 days",
        ),
        (
            rb"$500{\super 1}{\super 2} on 1{\super st} CO\sub 2\nosupersub .",
            "$500^{12} on 1st CO_{2}.",
        ),
        (rb"Fee{\super\chftn}{\footnote\pard{\super\chftn}Plus tax}.", "Fee[^1].\n[^1]: Plus tax"),
        (rb"{\f1 \'fe} Yes {\f1\u-3928\'a8} No \f1 x\f0  x", "☑ Yes ☐ No ☒ x"),
        (rb"{\field{\*\fldinst SYMBOL 179 \\f " b'"Symbol"' rb"}{\fldrslt}} 5", "≥ 5"),
        (rb"{\field{\*\fldinst{FORMCHECKBOX}{\*\formfield{\ffres25\ffdefres1}}}{\fldrslt}}", "☒"),
        (rb"{\field{\*\fldinst{FORMCHECKBOX}{\*\formfield{\ffres0\ffdefres1}}}{\fldrslt}}", "☐"),
        (
            rb"{\field{\*\fldinst FORMDROPDOWN"
            rb"{\*\formfield{\ffres1{\*\ffl may}{\*\ffl may not}}}}}",
            "may not",
        ),
        (
            rb"A{\shp{\*\shpinst{\sp{\sn a}{\sv 1}}{\shptxt Box\par}}"
            rb"{\shprslt{\*\do{\dptxbxtext Box}}}}B",
            "A\nBox\nB",
        ),
        (rb"\titlepg{\headerf First\par}{\headerl Unused\par}Body", "First\nBody"),
        (rb"A {\pict\wmetafile8\picwgoal900\pichgoal400\bin3 }{\} B", "A [image] B"),
    ],
)
def test_text_matches_rendered_page(read_body, body, expected_text):
    assert read_body(body) == expected_text


def test_bytes_after_the_document_are_ignored(read_body):
    assert read_body(b"Term", ending=b"}\r\n\0") == "Term"


@pytest.mark.usefixtures("ocr_cache")
def test_large_image_is_read_by_ocr(read_body):
    picture = (
        rb"{\pict\pngblip\picwgoal9000\pichgoal2000 " + make_text_image().hex().encode() + b"}"
    )
    text = read_body(rb"A{\*\shppict" + picture + rb"}{\nonshppict" + picture + b"}B")
    assert text == f"A\n{SCAN_TEXT}\nB"


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (rb"{\object\objemb}}", "save it as .docx"),
        (rb"{\mmath x}}", "save it as .docx"),
        (rb"{\field{\*\fldinst AUTONUM}{\fldrslt}}}", "save it as .docx"),
        (rb"{\pict\wmetafile8\picwgoal9000\pichgoal9000 0100}}", "cannot be decoded"),
        (rb"The file ends in the mid", "damaged"),
    ],
)
def test_unreadable_content_is_rejected(read_body, body, expected_message):
    with assert_input_error("a.rtf", expected_message):
        read_body(b"Term " + body, ending=b"")
