"""Checklist files: a table of ids and hypotheses, or a text file with one hypothesis per line."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.costs import parse_cost
from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY, Playbook, PlaybookEntry
from contract_eval.data.files import read_text
from contract_eval.data.name_matching import normalize_name, quote_value
from contract_eval.data.readers.tables import InputTable, find_table, read_sorted_table
from contract_eval.errors import InputError

MAX_HYPOTHESES = 10_000

_REQUIRED_COLUMNS = ("id", "hypothesis")
_TEXT_SUFFIXES = (".txt", ".md", "")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".pdf", ".docx", ".doc", ".json", ".jsonl", ".html", ".rtf")

# The form of a row above the header that is a hypothesis, as distinct from a title or a remark.
_ID = re.compile(r"[\w.-]+")
_MIN_HYPOTHESIS_WORDS = 3
_DIGIT = re.compile(r"\d")
_HORIZONTAL_RULE = r"(?:[-=*_] *){3,}"
# Markdown: a `#` heading, a line in bold, a horizontal rule, or an underlined heading.
_HEADING_OR_RULE = re.compile(
    rf"^ *(?:#+ .*|\*\*[^*]+\*\*:?|{_HORIZONTAL_RULE}|.+\n *(?:===+|---+)) *$", re.MULTILINE
)
_LIST_ITEM = re.compile(r"(?:[-*+] (?:\[[ xX]\] )?|\d+[.)] ) *(?P<text>.+)")


class Checklist(NamedTuple):
    """The content of a checklist file.

    Attributes:
        hypotheses: Hypothesis id to text, in file order.
        playbook: The entries of the hypotheses that have a non-default setting.
        unused_columns: The non-empty columns that were ignored, each with its file name.
    """

    hypotheses: dict[str, str]
    playbook: Playbook
    unused_columns: list[str]


def read_checklist(path: Path, label_set: Iterable[str] = ()) -> Checklist:
    """Read a checklist file.

    Args:
        path: A table with `id` and `hypothesis` columns. A text or Markdown file without that
            header is read as one hypothesis per line.
        label_set: The dataset's labels. An option that matches one takes its spelling.

    Raises:
        InputError: The file is unreadable or in an unsupported format, a row or line is invalid,
            or there are no hypotheses or more than `MAX_HYPOTHESES`.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{path} is not a supported checklist format: save it as CSV, .xlsx or .txt"
        )
    if suffix in _TEXT_SUFFIXES:
        table = find_table(path, *_REQUIRED_COLUMNS)
    else:
        table = _read_checklist_table(path)

    if table is None:
        hypotheses = assign_hypothesis_ids(_iter_hypothesis_lines(path))
        _check_hypothesis_count(hypotheses, path)
        return Checklist(hypotheses, playbook={}, unused_columns=[])
    hypotheses = _parse_hypotheses(table, is_workbook=suffix in _WORKBOOK_SUFFIXES)
    _check_hypothesis_count(hypotheses, path)
    playbook = _parse_playbook(table, hypotheses, label_set)
    return Checklist(hypotheses, playbook, table.list_unused_columns())


def assign_hypothesis_ids(hypotheses: Iterable[str]) -> dict[str, str]:
    """Return `hypotheses` keyed by h1, h2 and so on.

    The ids have a prefix because an API gateway written in JavaScript would reorder integer keys.
    """
    return {f"h{number}": text for number, text in enumerate(hypotheses, 1)}


def _read_checklist_table(path: Path) -> InputTable:
    """Return the table in `path`, with any rows that a sort has moved above its header."""
    table, rows_above = read_sorted_table(path, "hypothesis", preferred_columns=_REQUIRED_COLUMNS)
    id_column, text_column = map(table.find_column, _REQUIRED_COLUMNS)
    if id_column is None or text_column is None:
        raise InputError(f"{table.header_location} has no `id` column: add one")
    moved_rows = [
        (row_number, cells)
        for row_number, cells in rows_above
        if len(cells) > max(id_column, text_column)
        and _ID.fullmatch(cells[id_column])
        and len(cells[text_column].split()) >= _MIN_HYPOTHESIS_WORDS
    ]
    rows = [*moved_rows, (table.header_row_number, table.header), *table.rows]
    for column in zip(*(cells for _, cells in rows), strict=False):
        keys = [cell.casefold() for cell in column]
        if sorted(keys) in (keys, keys[::-1]):
            table.prepend_rows(moved_rows)
            break
    return table


def _check_hypothesis_count(hypotheses: Mapping[str, str], path: Path) -> None:
    if not hypotheses:
        raise InputError(f"{path} contains no hypothesis: add at least one")
    if len(hypotheses) > MAX_HYPOTHESES:
        raise InputError(
            f"{path} contains {len(hypotheses):,} hypotheses and the limit is {MAX_HYPOTHESES:,}: "
            "split it"
        )


def _iter_hypothesis_lines(path: Path) -> Iterator[str]:
    """Yield each line other than headings and rules, or each item of a Markdown list."""
    body = _HEADING_OR_RULE.sub("", read_text(path))
    lines = [line.strip() for line in body.split("\n") if line.strip()]
    is_markdown_list = path.suffix.lower() == ".md" and any(map(_LIST_ITEM.match, lines))
    for line in lines:
        if is_markdown_list:
            list_item = _LIST_ITEM.match(line)
            if list_item is None:
                raise _make_ambiguous_line_error(path, line, "make it a list item, or remove it")
            yield list_item["text"]
        elif line.startswith("|"):
            remedy = "give the table `id` and `hypothesis` columns"
            raise _make_ambiguous_line_error(path, line, remedy)
        else:
            yield line


def _make_ambiguous_line_error(path: Path, line: str, remedy: str) -> InputError:
    return InputError(
        f"{path}: cannot determine whether {quote_value(line)} is a hypothesis; {remedy}"
    )


def _parse_hypotheses(table: InputTable, *, is_workbook: bool) -> dict[str, str]:
    rows = list(table.select(*_REQUIRED_COLUMNS))
    ids = [hypothesis_id for _, (hypothesis_id, text) in rows if text and text != hypothesis_id]
    has_ids_with_spaces = any(" " in hypothesis_id for hypothesis_id in ids)
    has_numbered_ids = bool(ids) and all(map(_DIGIT.search, ids))
    hypotheses: dict[str, str] = {}
    for location, (hypothesis_id, text) in rows:
        # A section heading has no hypothesis, and its id cell is empty or unlike the other ids.
        is_unlike_ids = (" " in hypothesis_id and not has_ids_with_spaces) or (
            has_numbered_ids and not _DIGIT.search(hypothesis_id)
        )
        if not text and (not hypothesis_id or is_unlike_ids):
            continue
        # A heading that is merged across both columns has its text in each, unlike other rows.
        if text == hypothesis_id and ids and (is_unlike_ids or is_workbook):
            continue
        if not hypothesis_id or not text:
            empty_column = "hypothesis" if hypothesis_id else "id"
            raise InputError(
                f"{location}: {quote_value(hypothesis_id or text)} has no {empty_column}; "
                "add it, or remove the row"
            )
        if hypothesis_id in hypotheses:
            raise InputError(
                f"{location}: the id {quote_value(hypothesis_id)} is used twice; ids must be "
                "unique (a spreadsheet distinguishes 1.10 from 1.1 only in a text cell)"
            )
        hypotheses[str(hypothesis_id)] = str(text)
    return hypotheses


def _parse_playbook(
    table: InputTable, hypotheses: Mapping[str, str], label_set: Iterable[str]
) -> Playbook:
    spellings = {normalize_name(label): label for label in label_set}
    rows = table.select("id", "options", "guidance", "weight", "rewording")
    weight_cells = [weight for _, (weight,) in table.select("weight")]
    entries = {
        str(hypothesis_id): PlaybookEntry(
            options=_parse_options(options, spellings, location),
            guidance=str(guidance),
            weight=parse_cost(weight, f"{location}: the weight", weight_cells),
            rewording=str(rewording),
        )
        for location, (hypothesis_id, options, guidance, weight, rewording) in rows
        if hypothesis_id in hypotheses
    }
    return {
        hypothesis_id: entry
        for hypothesis_id, entry in entries.items()
        if entry != DEFAULT_PLAYBOOK_ENTRY
    }


def _parse_options(cell: str, spellings: dict[str, str], location: str) -> tuple[str, ...]:
    """Split `cell` at `|` and line breaks, and give each option its canonical spelling.

    `spellings` maps a normalized name to its canonical spelling. New options are added to it, so
    that `Yes` in one row and `yes` in another are the same label.
    """
    names = filter(None, map(str.strip, re.split(r"[|\n]", cell)))
    options = tuple(spellings.setdefault(normalize_name(name), name) for name in names)
    has_duplicates = len(set(options)) < len(options)
    if cell and (len(options) < 2 or has_duplicates):
        raise InputError(
            f"{location}: the options are {quote_value(cell)}; expected two or more distinct "
            "labels, as in yes|no"
        )
    return options
