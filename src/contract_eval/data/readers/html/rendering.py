"""Conversion of an HTML tree to text by Inscriptis."""

import sys
from typing import Any

from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.canvas.block import Block
from inscriptis.model.config import ParserConfig
from inscriptis.model.tag import CustomHtmlTagHandlerMapping

from contract_eval.data.readers.html.css import HtmlElement

_RECURSION_LIMIT = 4000  # Inscriptis recurses once per level, and libxml2 allows 2,048 levels


def render_text(page: HtmlElement) -> str:
    """Return the text of the root element `page`, with line breaks between its blocks."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    handlers = CustomHtmlTagHandlerMapping({"html": _install_fast_block}, end_tag_mapping={})
    config = ParserConfig(css=CSS_PROFILES["strict"], custom_html_tag_handler_mapping=handlers)
    return str(Inscriptis(page, config).get_text())


def _install_fast_block(state: Any, _attributes: object) -> None:
    state.canvas.current_block = _FastBlock(0, state.canvas.current_block.prefix)


class _FastBlock(Block):  # type: ignore[misc]
    """A line of output. `Block` gives the same text, with a Python loop over each character."""

    collapsable_whitespace: bool  # whether the line is empty or ends with a collapsed space

    def merge_normal_text(self, text: str) -> None:
        """Append `text`, with each run of whitespace collapsed to one space."""
        collapsed_text = " ".join(text.split())
        if collapsed_text and text[-1].isspace():
            collapsed_text += " "
        if not self.collapsable_whitespace and text[:1].isspace():
            collapsed_text = f" {collapsed_text}"
        if collapsed_text:
            self.merge_pre_text(collapsed_text)
            self.collapsable_whitespace = collapsed_text[-1] == " "

    def new_block(self) -> _FastBlock:
        """Return the next line."""
        self.prefix.consumed = False
        return _FastBlock(self.idx + 1, self.prefix)
