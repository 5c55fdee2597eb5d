"""Text extraction from Word files, whose bodies are written as WordprocessingML."""

import io
import shutil
import subprocess
from random import Random

import docx
import pytest
from docx.oxml import OxmlElement
from docx.shared import Inches
from support.documents import make_paragraph_xml, make_run_xml, write_docx
from support.input_errors import assert_input_error
from support.text_images import SCAN_TEXT, make_text_image

from contract_eval.data.readers.word.text import read_docx

FULL_PAGE_IMAGE = '<wp:extent cx="5900000" cy="8300000"/><pic:pic/>'
BACKGROUND_IMAGE = f'<wp:anchor behindDoc="1">{FULL_PAGE_IMAGE}</wp:anchor>'
SUPERSCRIPT = '<w:vertAlign w:val="superscript"/>'
INHERITED_STRIKE_STYLES = (
    '<w:style w:styleId="Struck"><w:rPr><w:strike/></w:rPr></w:style>'
    '<w:style w:styleId="Derived"><w:basedOn w:val="Struck"/></w:style>'
)
DROPDOWN_ENTRIES = '<w:result w:val="1"/><w:listEntry w:val="may"/><w:listEntry w:val="may not"/>'
EXPONENT = "<m:sSup><m:e><m:r><m:t>1+r</m:t></m:r></m:e><m:sup><m:t>n</m:t></m:sup></m:sSup>"
NUMBER_FORMATS = [
    "decimal",
    "lowerLetter",
    "upperLetter",
    "lowerRoman",
    "upperRoman",
    "decimalZero",
]


@pytest.fixture
def extract_text(tmp_path):
    def write_and_read(body, **parts):
        return read_docx(write_docx(tmp_path / "a.docx", body, **parts))

    return write_and_read


def wrap_xml(tag_path, *children):
    """Nest `children` in the space-separated tags of `tag_path`, outermost first."""
    xml = "".join(children)
    for tag in reversed(tag_path.split()):
        xml = f"<w:{tag}>{xml}</w:{tag}>"
    return xml


def make_level_xml(depth, number_format, template, properties=""):
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{number_format}"/>'
        f'<w:lvlText w:val="{template}"/>{properties}</w:lvl>'
    )


def make_list_definition_xml(definition_id, levels):
    return f'<w:abstractNum w:abstractNumId="{definition_id}">{"".join(levels)}</w:abstractNum>'


def make_list_xml(list_id, definition_id, start=None):
    content = f'<w:abstractNumId w:val="{definition_id}"/>'
    if start is not None:
        content += f'<w:lvlOverride w:ilvl="0"><w:startOverride w:val="{start}"/></w:lvlOverride>'
    return f'<w:num w:numId="{list_id}">{content}</w:num>'


def make_list_item_xml(text, depth, list_id=1, properties=""):
    position = wrap_xml("numPr", f'<w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/>')
    return make_paragraph_xml(text, position + properties)


def make_section_xml(page_type, properties=""):
    """Return section properties that refer to the header and the footer for `page_type`."""
    references = (
        f'<w:{part}Reference w:type="{page_type}" r:id="{part}"/>' for part in ("header", "footer")
    )
    return wrap_xml("sectPr", *references, properties)


def make_field_xml(instruction):
    """Return a complex field that has no stored result."""
    return (
        wrap_xml("r", '<w:fldChar w:fldCharType="begin"/>')
        + wrap_xml("r instrText", instruction)
        + wrap_xml("r", '<w:fldChar w:fldCharType="end"/>')
    )


def make_notes_xml(note_type):
    return "".join(
        f'<w:{note_type} w:id="{note_id}">'
        f"{make_paragraph_xml(f'{note_type} {note_id}')}"
        f"</w:{note_type}>"
        for note_id in (5, 6)
    )


def test_tracked_changes_are_accepted(extract_text):
    edited_paragraph = wrap_xml(
        "p",
        make_run_xml("It shall "),
        wrap_xml("del r delText", "never "),
        wrap_xml("del r", "<w:tab/>"),
        wrap_xml("ins", make_run_xml("not ")),
        wrap_xml("ins del r delText", "ever "),
        wrap_xml("moveFrom", make_run_xml("twice ")),
        make_run_xml("tell "),
        wrap_xml("moveTo", make_run_xml("twice")),
    )
    deleted_mark = wrap_xml("rPr", "<w:del/>")
    merged_paragraphs = make_paragraph_xml("One ", deleted_mark) + make_paragraph_xml("sentence")
    text = extract_text(edited_paragraph + merged_paragraphs)
    assert text == "It shall not tell twice\nOne sentence"


def test_table_keeps_nested_and_merged_cells_and_omits_deleted_rows(extract_text):
    def make_cell_xml(*texts):
        return wrap_xml("tc", *map(make_paragraph_xml, texts))

    nested_table = wrap_xml("tbl tr", make_cell_xml("a"), make_cell_xml("b"))
    table = wrap_xml(
        "tbl",
        wrap_xml("tr tc", wrap_xml("tcPr", '<w:gridSpan w:val="2"/>'), make_paragraph_xml("Fees")),
        wrap_xml("tr", make_cell_xml("x", "y"), wrap_xml("tc", nested_table)),
        wrap_xml("tr", wrap_xml("trPr", "<w:del/>"), make_cell_xml("deleted")),
    )
    text = extract_text(table + make_paragraph_xml("After"))
    assert text == "| Fees ||\n| x y | | a | b | |\nAfter"


def test_content_controls_links_fields_and_text_boxes_are_read_once(extract_text):
    text_box = wrap_xml("txbxContent", make_paragraph_xml("Boxed"))
    body = wrap_xml("sdt sdtContent", make_paragraph_xml("Control")) + wrap_xml(
        "p",
        wrap_xml("hyperlink", make_run_xml("Link")),
        wrap_xml("r", wrap_xml("instrText", "REF _x"), "<w:noBreakHyphen/>"),
        wrap_xml("fldSimple", make_run_xml("4.2")),
        wrap_xml("r fldChar ffData checkBox", '<w:default w:val="0"/><w:checked/>'),
        f"<w:r><mc:AlternateContent><mc:Choice>{text_box}</mc:Choice>"
        f"<mc:Fallback>{text_box}</mc:Fallback></mc:AlternateContent></w:r>",
    )
    assert extract_text(body) == "Control\nLink-4.2☒\nBoxed"


def test_headers_footers_and_referenced_notes_are_read(extract_text):
    paragraph = wrap_xml(
        "p",
        make_run_xml("Term"),
        wrap_xml("r", '<w:footnoteReference w:id="6"/><w:endnoteReference w:id="5"/>'),
        wrap_xml("del r", '<w:footnoteReference w:id="5"/>'),
    )
    text = extract_text(
        paragraph + make_section_xml("default"),
        header=make_paragraph_xml("Top"),
        footer=make_paragraph_xml("Foot"),
        footnotes=make_notes_xml("footnote"),
        endnotes=make_notes_xml("endnote"),
    )
    assert text == "Top\nTerm[^1][^2]\nFoot\n[^1]: footnote 6\n[^2]: endnote 5"


@pytest.mark.parametrize(
    ("section", "expected_text"),
    [
        pytest.param(make_section_xml("first"), "A", id="first page disabled"),
        pytest.param(make_section_xml("even"), "A", id="even pages disabled"),
        pytest.param(make_section_xml("first", "<w:titlePg/>"), "Top\nA\nFoot", id="enabled"),
    ],
)
def test_header_and_footer_are_read_only_if_enabled(extract_text, section, expected_text):
    text = extract_text(
        make_paragraph_xml("A") + section,
        header=make_paragraph_xml("Top"),
        footer=make_paragraph_xml("Foot"),
    )
    assert text == expected_text


def test_list_numbers_follow_levels_styles_and_start_overrides(extract_text):
    levels = [
        make_level_xml(0, "upperRoman", "Article %1", '<w:pStyle w:val="Heading"/>'),
        make_level_xml(1, "decimal", "%1.%2", "<w:isLgl/>"),
        make_level_xml(2, "lowerLetter", "(%3)"),
    ]
    numbering = (
        make_list_definition_xml(0, levels)
        + make_list_xml(1, definition_id=0)
        + make_list_xml(2, definition_id=0, start=49)
    )
    list_properties = wrap_xml("pPr numPr", '<w:numId w:val="1"/>')
    styles = (
        f'<w:style w:styleId="Heading">{list_properties}</w:style>'
        '<w:style w:styleId="Derived"><w:basedOn w:val="Heading"/></w:style>'
    )
    heading_style = '<w:pStyle w:val="Derived"/>'
    deleted_item = make_list_item_xml("", depth=2, properties=wrap_xml("rPr", "<w:del/>"))
    xml_by_expected_line = {
        "Article I A": make_paragraph_xml("A", heading_style),
        "1.1 B": make_list_item_xml("B", depth=1),
        "(a) C": make_list_item_xml("C", depth=2) + deleted_item,
        "(b) D": make_list_item_xml("D", depth=2),
        "E": make_list_item_xml("E", depth=0, list_id=0, properties=heading_style),
        "Article II F": make_paragraph_xml("F", heading_style),
        "2.1 G": make_list_item_xml("G", depth=1),
        "(a) H": make_list_item_xml("H", depth=2),
        "Article XLIX I": make_list_item_xml("I", depth=0, list_id=2),
        "Article L J": make_list_item_xml("J", depth=0, list_id=2),
    }
    text = extract_text("".join(xml_by_expected_line.values()), numbering=numbering, styles=styles)
    assert text.split("\n") == list(xml_by_expected_line)


def test_python_docx_file_is_read_without_comments(tmp_path):
    document = docx.Document()
    for text, style in [("A", "List Number"), ("B", "List Number"), ("C", "List Bullet")]:
        document.add_paragraph(text, style)
    document.add_comment(document.paragraphs[0].runs, "Too strict?")
    document.save(tmp_path / "a.docx")
    assert read_docx(tmp_path / "a.docx") == "1. A\n2. B\n- C"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("<w:altChunk/>", "embedded"),
        (f"<wp:inline>{FULL_PAGE_IMAGE}</wp:inline>", "scan"),
        (wrap_xml("p", BACKGROUND_IMAGE), "scan"),
        ("<w:p>", "damaged"),
        ('<w:r><w:footnoteReference w:id="1"/></w:r>', "damaged"),
    ],
)
def test_unextractable_content_error_names_file_and_cause(extract_text, content, expected_message):
    with assert_input_error("a.docx", expected_message):
        extract_text(make_paragraph_xml("Terms") + content)


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (make_run_xml("x", "<w:vanish/>") + make_run_xml("y", '<w:vanish w:val="0"/>'), "y"),
        (
            make_run_xml("30", "<w:dstrike/>")
            + make_run_xml("45", '<w:rStyle w:val="Derived"/>')
            + make_run_xml("60"),
            "60",
        ),
        (make_run_xml("tag", '<w:color w:val="FFFFFF"/>'), ""),
        (make_run_xml("x", '<w:color w:val="FFFFFF"/><w:shd w:fill="000000"/>'), "x"),
        (
            make_run_xml("500")
            + make_run_xml("1", SUPERSCRIPT)
            + make_run_xml(" 1")
            + make_run_xml("st", SUPERSCRIPT),
            "500^{1} 1st",
        ),
        (wrap_xml("r", '<w:sym w:font="Symbol" w:char="F0B3"/>'), "≥"),
        (make_run_xml("þ¨", '<w:rFonts w:ascii="Wingdings"/>'), "☑☐"),
        (make_field_xml('SYMBOL 82 \\f "Wingdings 2"'), "☑"),
        (wrap_xml("r fldChar ffData ddList", DROPDOWN_ENTRIES), "may not"),
        (make_run_xml("5") + make_run_xml("2", '<w:position w:val="8"/>'), "5^{2}"),
        (make_run_xml("Secret", '<w:highlight w:val="black"/>') * 2, "[redacted]"),
        (EXPONENT, "(1+r)^n "),
        (make_field_xml("AUTONUM") * 2 + make_field_xml("LISTNUM NumberDefault \\l 5"), "1.2.(a)"),
        (BACKGROUND_IMAGE, ""),
    ],
)
def test_extracted_text_matches_rendered_page(extract_text, content, expected_text):
    paragraph = wrap_xml("p", make_run_xml("<"), content, make_run_xml(">"))
    assert extract_text(paragraph, styles=INHERITED_STRIKE_STYLES) == f"<{expected_text}>"


def generate_numbering_xml(rng):
    """Return two random four-level definitions, used by lists 1 and 2. List 3 restarts list 1."""
    numbering = ""
    for definition_id in (1, 2):
        levels = []
        for depth in range(4):
            number_format = rng.choice(NUMBER_FORMATS)
            dotted_template = f"%1.%{depth + 1}" if depth else "%1."
            template = rng.choice([f"(%{depth + 1})", dotted_template])
            levels.append(make_level_xml(depth, number_format, template))
        numbering += make_list_definition_xml(definition_id, levels)
    return (
        numbering
        + make_list_xml(1, definition_id=1)
        + make_list_xml(2, definition_id=2)
        + make_list_xml(3, definition_id=1, start=7)
    )


def generate_list_items_xml(rng):
    """Return 40 items at random depths, with an occasional empty section break between them."""
    body = ""
    depth = 0
    for item_index in range(40):
        if depth == 0:
            list_id = rng.choice([1, 2] if item_index < 20 else [2, 3])
        body += make_list_item_xml(f"clause{item_index}", depth, list_id)
        if rng.random() < 0.1:
            body += make_list_item_xml("", depth, list_id, properties="<w:sectPr/>")
        depth = rng.randint(0, min(depth + 1, 3))
    return body


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_list_numbers_match_libreoffice(tmp_path):
    for seed in range(12):
        rng = Random(seed)
        numbering = generate_numbering_xml(rng)
        write_docx(tmp_path / f"{seed}.docx", generate_list_items_xml(rng), numbering=numbering)
    paths = sorted(tmp_path.glob("*.docx"))
    profile_option = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile_option, "--headless", "--convert-to", "txt", *paths]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)
    for path in paths:
        expected_words = path.with_suffix(".txt").read_text("utf-8-sig").split()
        assert read_docx(path).split() == expected_words


@pytest.mark.usefixtures("ocr_cache")
def test_large_image_is_read_by_ocr_as_cropped_and_small_image_is_marked(tmp_path):
    document = docx.Document()
    header_run = document.sections[0].header.paragraphs[0].add_run()
    header_run.add_picture(io.BytesIO(make_text_image()), width=Inches(6))
    document.add_paragraph("Signed: ").add_run().add_picture(
        io.BytesIO(make_text_image()), width=Inches(1)
    )
    document.add_picture(io.BytesIO(make_text_image("Cropped words")), width=Inches(6))
    *_, last_blip = document.element.iter("{*}blip")
    last_blip.addnext(OxmlElement("a:srcRect", {"b": "50000"}))
    document.save(tmp_path / "a.docx")
    assert read_docx(tmp_path / "a.docx") == f"Signed: [image]\n\n{SCAN_TEXT}"


@pytest.mark.parametrize(
    ("placement", "expected_text"), [("anchor", "We share[image]"), ("inline", "We sh[image]are")]
)
def test_floating_image_does_not_split_a_word(tmp_path, placement, expected_text):
    drawing = f'<wp:{placement}><wp:extent cx="500000" cy="500000"/><pic:pic/></wp:{placement}>'
    runs = f"{make_run_xml('We sh')}<w:r><w:drawing>{drawing}</w:drawing></w:r>"
    path = write_docx(tmp_path / "a.docx", f"<w:p>{runs}{make_run_xml('are')}</w:p>")
    assert read_docx(path) == expected_text
