"""The fast paths of the HTML reader, against the libraries whose results they must reproduce."""

import random

import lxml.html
import pytest
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig

from contract_eval.data.readers.html.css import compute_styles
from contract_eval.data.readers.html.rendering import render_text

_TOKENS = (
    *("Term", "fee.", " ", "  ", "\n", "\t", "\xa0", "\u2003", "<br>", "<!-- note -->"),
    *(
        f"<{slash}{tag}>"
        for tag in ("p", "div", "b", "q", "pre", "ul", "ol", "li")
        for slash in ("", "/")
    ),
    '<div style="padding-left: 2em">',
)
_PAGE = """<html class="page"><head><style>%s { display: none }</style></head><body>
<div id="terms" class="a  b"><p class="a">One <b class="b">two</b></p><p id="a">Three</p>
<div class="a"><p class="md:b">Four</p></div></div><p class="b">Five</p></body></html>"""


def test_render_text_equals_unmodified_inscriptis() -> None:
    generator = random.Random(0)
    for _ in range(500):
        source = f"<html><body>{''.join(generator.choices(_TOKENS, k=30))}</body></html>"
        page = lxml.html.document_fromstring(source)
        expected = Inscriptis(page, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
        assert render_text(page) == expected, source


@pytest.mark.parametrize(
    "selector",
    [
        ".a",
        "#a",
        ".page",
        "div.a.b",
        ".a .a",
        ".a > p",
        "#terms + .b",
        ".a ~ p",
        "body > .b",
        "p:not(.a)",
        ".a:first-child",
        "p:is(.a, .b)",
        r".md\:b",
    ],
)
def test_compute_styles_selects_the_same_elements_as_cssselect(selector: str) -> None:
    page = lxml.html.document_fromstring(_PAGE % selector)
    expected = set(page.cssselect(selector))
    assert expected
    assert set(compute_styles(page, include_fonts=False)) == expected
