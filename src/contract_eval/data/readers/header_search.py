"""The search for a table's header, among a sheet's rows or a text file's lines."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from contract_eval.data.name_matching import normalize_name
from contract_eval.data.readers.cells import NumberedRow

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 100  # non-empty rows, counted from the top of the file or sheet
_MARKDOWN_EMPHASIS = re.compile(r"(\*\*|`)(.+?)\1")


class HeaderLine(NamedTuple):
    """The character offset of a text file's header, and the delimiter of its cells."""

    offset: int
    delimiter: str


class HeaderQuery(NamedTuple):
    """What identifies a header.

    Attributes:
        columns: The headings that it must have.
        preferred_columns: A row that has all of these headings is chosen over any other.
        is_unbounded: Whether to search beyond the first `_HEADER_SEARCH_ROWS` rows.
    """

    columns: Sequence[str]
    preferred_columns: Sequence[str] = ()
    is_unbounded: bool = False

    def find_header_row(self, rows: Iterable[NumberedRow]) -> NumberedRow | None:
        """Return the header among a sheet's `rows`, or None if there is none."""
        filled_rows = ((row, " ".join(row[1])) for row in rows if any(row[1]))
        return self._choose_header((row, row[1]) for row in self._limit_search(filled_rows))

    def find_header_line(self, text: str) -> HeaderLine | None:
        """Return the header among the lines of `text`, or None if there is none."""
        lines = ((match, match[0]) for match in re.finditer(r".+", text) if match[0].strip())
        # Each line is parsed separately, so that an unclosed quote in a title cannot hide the
        # header.
        return self._choose_header(
            (HeaderLine(match.start(), delimiter), _parse_header_line(match[0], delimiter))
            for match in self._limit_search(lines)
            for delimiter in _DELIMITERS
        )

    def _limit_search[T](self, rows: Iterator[tuple[T, str]]) -> Iterator[T]:
        """Yield the rows that are worth parsing. Each of `rows` is paired with its text."""
        yield from (row for row, _ in islice(rows, _HEADER_SEARCH_ROWS))
        if self.is_unbounded:
            heading = re.compile(rf"\b{re.escape(self.columns[0])}\b", re.IGNORECASE)
            yield from (row for row, text in rows if heading.search(text))

    def _choose_header[T](self, candidates: Iterable[tuple[T, list[str]]]) -> T | None:
        """Return the first of the best `candidates`, each of which is paired with its cells."""
        first_header = first_title = None
        for candidate, cells in candidates:
            if not has_columns(cells, self.columns):
                continue
            if sum(map(bool, cells)) == 1:  # it may be a title, such as "Contract"
                first_title = first_title or candidate
            elif has_columns(cells, self.preferred_columns):
                return candidate
            else:
                first_header = first_header or candidate
        return first_header or first_title


def has_columns(cells: Iterable[str], columns: Sequence[str]) -> bool:
    """Return whether `cells` include each of the headings `columns`, in any spelling."""
    return set(map(normalize_name, cells)).issuperset(map(normalize_name, columns))


def strip_emphasis(markdown: str) -> str:
    """Remove the bold and code markers from `markdown`."""
    return _MARKDOWN_EMPHASIS.sub(r"\2", markdown)


def parse_csv_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one `line`, which may have an unclosed quote."""
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _parse_header_line(line: str, delimiter: str) -> list[str]:
    return parse_csv_line(strip_emphasis(line) if delimiter == "|" else line, delimiter)
