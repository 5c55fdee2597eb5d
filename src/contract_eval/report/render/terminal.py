"""Rendering of a document as terminal text."""

import io
import shutil
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from contract_eval.report.display_text import escape_control_characters
from contract_eval.report.document import (
    Block,
    Document,
    FindingBlock,
    IntroBlock,
    ListBlock,
    TableBlock,
    TableVisibility,
    VerdictBlock,
)
from contract_eval.report.render.terminal_table import iter_table_lines

# Widths are in terminal cells.
_DEFAULT_WIDTH = 80
_MIN_WIDTH = 40


def make_literal_text(text: str, style: str = "") -> Text:
    """Return `text` in the Rich `style`, with no markup parsed and control characters escaped."""
    return Text(escape_control_characters(text), style, overflow="fold")


def print_document(document: Document, *, full: bool) -> None:
    """Print `document` to standard output, with styles if that is a terminal.

    The width is the `COLUMNS` environment variable, or else that of the terminal, or else 80.

    Args:
        document: The document to print.
        full: Whether to print every section, or only the summary.
    """
    width = max(shutil.get_terminal_size((_DEFAULT_WIDTH, 0)).columns, _MIN_WIDTH)
    console = Console(width=width)
    if console.is_terminal:
        _write_document(document, console, full=full)
    else:
        print(render_text(document, full=full, width=width))


def render_text(document: Document, *, full: bool, width: int = _DEFAULT_WIDTH) -> str:
    """Return `document` as unstyled text of `width` columns: all if `full`, or else its summary."""
    buffer = io.StringIO()
    console = Console(width=width, file=buffer, color_system=None, force_jupyter=False)
    _write_document(document, console, full=full)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _write_document(document: Document, console: Console, *, full: bool) -> None:
    lines = [make_literal_text(alert, "bold yellow") for alert in document.alerts]
    lines.append(make_literal_text(document.title, "bold"))
    lines.append(make_literal_text(", ".join(document.tags), "dim"))
    for section_index, section in enumerate(document.sections if full else document.sections[:1]):
        for block in section.blocks:
            if block_lines := _render_block(block, console, is_summary=section_index == 0):
                lines += [Text(), *block_lines]
    if not full:
        lines.append(make_literal_text("`report RUN --full` prints the rest.", "dim"))
    console.print(Text("\n").join(lines), overflow="fold")


def _render_block(block: Block, console: Console, *, is_summary: bool) -> list[Text]:
    """Return the lines of `block`, which are none if the terminal does not show it."""
    match block:
        case VerdictBlock():
            status_suffix = f" ({block.status.lower()})" if block.status else ""
            return [
                make_literal_text(block.headline + status_suffix, "bold"),
                make_literal_text(" ".join([block.text, *block.details])),
                *(make_literal_text(f"Warning: {text}", "yellow") for text in block.warnings),
            ]
        case FindingBlock():
            return [make_literal_text(block.text)]
        case TableBlock() if block.visibility is not TableVisibility.PAGE_ONLY:
            table_lines = iter_table_lines(block, console.width, is_compact=is_summary)
            return [
                make_literal_text(block.title, "bold"),
                *(
                    make_literal_text(text, "dim" if is_heading else "")
                    for text, is_heading in table_lines
                ),
                make_literal_text(block.caption, "dim"),
            ]
        case IntroBlock() if block.definitions:
            definitions = (f"{term}: {meaning}" for term, meaning in block.definitions.items())
            return [make_literal_text("; ".join(definitions), "dim")]
        case ListBlock() if block.items:
            return [make_literal_text(block.title, "bold"), *_iter_list_lines(block, console)]
        case _:
            return []


def _iter_list_lines(block: ListBlock, console: Console) -> Iterator[Text]:
    for item in block.items:
        wrapped_lines = make_literal_text(item).wrap(console, console.width - 2)
        for line_index, line in enumerate(wrapped_lines):
            yield Text("- " if line_index == 0 else "  ") + line
