"""The format-independent document model that the terminal, HTML, Markdown and LaTeX render."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from contract_eval.report.cells import UNKNOWN_CELL, ReportCell
from contract_eval.report.display_text import escape_control_characters, format_display_text

# Cells by column heading. The strings that label the row come before the numeric cells.
RowByHeading = Mapping[str, ReportCell | str]


class TableVisibility(Enum):
    """Where a table is shown, and whether the HTML page collapses it."""

    EXPANDED = auto()
    COLLAPSED = auto()
    PAGE_ONLY = auto()  # collapsed on the page, and omitted from the terminal
    TEXT_ONLY = auto()  # omitted from the page, which shows the same figures as a heatmap


class TableBlock(NamedTuple):
    """A table whose first `label_column_count` columns hold text and whose others hold numbers.

    `name` is the stem of the table's files, and part of its HTML id and LaTeX label.
    """

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[ReportCell]]
    label_column_count: int
    visibility: TableVisibility

    @property
    def is_collapsed(self) -> bool:
        """Whether the HTML page hides the table until the user expands it."""
        return self.visibility is not TableVisibility.EXPANDED

    @property
    def is_on_page(self) -> bool:
        """Whether the HTML page has the table."""
        return self.visibility is not TableVisibility.TEXT_ONLY

    @property
    def has_stacked_intervals(self) -> bool:
        """Whether intervals go below their values, since a row with several would be too wide."""
        return any(sum(1 for cell in row if cell.interval) > 1 for row in self.rows)


class IntroBlock(NamedTuple):
    """A description of a section, and the definitions of the terms that it uses."""

    text: str = ""
    definitions: Mapping[str, str] = {}


class ExplorerLink(NamedTuple):
    """A link to the page's decision explorer, whose filters `query` sets as a URL query string."""

    text: str
    query: str


class VerdictBlock(NamedTuple):
    """The main conclusion of a report.

    Attributes:
        headline: The conclusion, in one line.
        text: The main reason for it.
        status: The text of the badge beside the headline, or "" for no badge.
        is_success: Whether the badge reports a supported recommendation or a passed gate. None
            gives a neutral badge.
        details: Further reasons, one sentence each.
        warnings: Sentences that are set apart from the reasons.
        link: A link to the decisions that the conclusion is about.
    """

    headline: str
    text: str
    status: str = ""
    is_success: bool | None = None
    details: Sequence[str] = ()
    warnings: Sequence[str] = ()
    link: ExplorerLink | None = None


class FindingBlock(NamedTuple):
    """The main result of a section, in one or two sentences."""

    text: str


class ListBlock(NamedTuple):
    """A bulleted list. The lowercase `title` is also its CSS class."""

    title: str
    items: Sequence[str]


class ChartBlock(NamedTuple):
    """The charts whose names match any of the glob `patterns`. Only the HTML page shows them."""

    patterns: Sequence[str]


class TemplateBlock(NamedTuple):
    """A Jinja template and its variables. Only the HTML page shows it."""

    template_name: str
    context: Mapping[str, Any]


Block = (
    VerdictBlock | FindingBlock | TableBlock | IntroBlock | ListBlock | ChartBlock | TemplateBlock
)


class ReportSection(NamedTuple):
    """A titled sequence of blocks. `name` is its HTML id."""

    name: str
    title: str
    blocks: Sequence[Block]


class Document(NamedTuple):
    """A report that is not yet rendered.

    Attributes:
        title: The main heading.
        tags: Short facts that are shown below the title.
        alerts: Warnings that are shown before everything else.
        sections: The body. The first section is the summary, which fits on one screen.
    """

    title: str
    tags: Sequence[str]
    alerts: Sequence[str]
    sections: Sequence[ReportSection]

    def iter_blocks(self) -> Iterator[Block]:
        """Yield the blocks of every section, in order."""
        for section in self.sections:
            yield from section.blocks

    def iter_tables(self) -> Iterator[TableBlock]:
        """Yield the tables of every section, in order."""
        return (block for block in self.iter_blocks() if isinstance(block, TableBlock))


def build_section(name: str, title: str, blocks: Iterable[Block | None]) -> ReportSection:
    """Return a section with `name`, `title` and those of `blocks` that are not None."""
    return ReportSection(name, title, [block for block in blocks if block is not None])


def build_table(
    rows: Sequence[RowByHeading],
    *,
    name: str,
    title: str,
    caption: str,
    visibility: TableVisibility = TableVisibility.COLLAPSED,
) -> TableBlock | None:
    """Build a table from `rows`, omitting each column that has no known value.

    The keyword arguments are the `TableBlock` fields of the same names.

    Returns:
        The table, or None if no numeric column remains.
    """
    all_headings = dict.fromkeys(heading for row in rows for heading in row)
    headings = [heading for heading in all_headings if _has_known_value(rows, heading)]
    label_headings = [heading for heading in headings if isinstance(rows[0].get(heading), str)]
    if len(label_headings) == len(headings):
        return None
    return TableBlock(
        name=name,
        title=title,
        caption=caption,
        header=[escape_control_characters(heading) for heading in headings],
        rows=[[_get_cell(row, heading) for heading in headings] for row in rows],
        label_column_count=len(label_headings),
        visibility=visibility,
    )


def _has_known_value(rows: Sequence[RowByHeading], heading: str) -> bool:
    return any(row.get(heading, "") not in (UNKNOWN_CELL, "") for row in rows)


def _get_cell(row: RowByHeading, heading: str) -> ReportCell:
    content = row.get(heading, UNKNOWN_CELL)
    if isinstance(content, str):
        return ReportCell(format_display_text(content))
    return content
