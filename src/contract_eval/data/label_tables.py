"""The rows of a label file in long format (one per label) or wide format (one per contract)."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import dropwhile, islice
from pathlib import Path

import msgspec

from contract_eval.data.dataset import Playbook, get_allowed_labels
from contract_eval.data.name_matching import NameResolver, normalize_case
from contract_eval.data.readers.cells import NumberedRow
from contract_eval.data.readers.tables import InputTable, read_sorted_table
from contract_eval.data.sheet_reference import (
    REFERENCE_COLUMN,
    ReviewKind,
    SheetReference,
    hash_text,
    parse_reference,
)
from contract_eval.errors import InputError

LONG_COLUMNS = ("contract", "hypothesis", "label")
UNSURE = "unsure"  # in a label cell, means that the annotator assigned no label

_COLUMN_SAMPLE_SIZE = 20  # non-empty cells inspected to decide whether a column contains labels

# Contract id to its hypotheses (id to text) and playbook.
Checklists = Mapping[str, tuple[Mapping[str, str], Playbook]]


class LabelRow(msgspec.Struct):
    """The cells that describe one gold label, before their names are resolved.

    Attributes:
        location: The file and the row, for an error message.
        contract: The contract's name.
        hypothesis: The hypothesis's id or text.
        label: The label, `unsure` or nothing.
        passages: The quotes that support the label.
        note: The reviewer's comment.
        wording: The text of the question, if the table has a column for it.
        reference: The row's reference, if it was exported with one.
        is_exported: Whether the table is a review sheet, whose `wording` is therefore exact.
    """

    location: str
    contract: str
    hypothesis: str
    label: str
    passages: str = ""
    note: str = ""
    wording: str = ""
    reference: SheetReference | None = None
    is_exported: bool = False


class LabelNameResolver:
    """Resolves the names in a label file, with one `NameResolver` per distinct set of names."""

    def __init__(
        self, checklists: Checklists, label_set: Mapping[str, str], omitted_contracts: Iterable[str]
    ) -> None:
        """Create a resolver that also knows `omitted_contracts`, which have no checklist."""
        self.contracts = NameResolver("contract", [*checklists, *omitted_contracts])
        self._checklists = checklists
        self._label_set = tuple(label_set)
        self._hypothesis_resolvers: dict[int, NameResolver] = {}  # by `id` of the hypotheses dict
        self._label_resolvers: dict[tuple[str, ...], NameResolver] = {}

    def get_hypothesis_resolver(self, contract_id: str) -> NameResolver:
        """Return the resolver of the hypothesis ids and texts of `contract_id`."""
        hypotheses, _ = self._checklists[contract_id]
        if id(hypotheses) not in self._hypothesis_resolvers:
            resolver = NameResolver("hypothesis", hypotheses, aliases=hypotheses)
            self._hypothesis_resolvers[id(hypotheses)] = resolver
        return self._hypothesis_resolvers[id(hypotheses)]

    def resolve_label(self, contract_id: str, hypothesis_id: str, row: LabelRow) -> str | None:
        """Return the label of `row`, or None if it is empty or `unsure`."""
        _, playbook = self._checklists[contract_id]
        allowed_labels = get_allowed_labels(playbook, hypothesis_id, self._label_set)
        if type(row.label) is str and row.label in allowed_labels:
            return row.label
        resolver = self._get_label_resolver(allowed_labels)
        is_unsure = normalize_case(row.label) == UNSURE
        if not row.label or (is_unsure and not resolver.has_match(UNSURE)):
            return None
        return resolver.resolve(row.label, row.location)

    def is_known_label(self, cell: str) -> bool:
        """Return whether `cell` names a label that any hypothesis allows."""
        return self._all_labels_resolver.has_match(cell)

    @cached_property
    def _all_labels_resolver(self) -> NameResolver:
        playbooks = {id(playbook): playbook for _, playbook in self._checklists.values()}
        entries = (entry for playbook in playbooks.values() for entry in playbook.values())
        options = (option for entry in entries for option in entry.options)
        return NameResolver("label", [*self._label_set, *options])

    def is_comment_column(self, heading: str, sample_cells: list[tuple[str, str]]) -> bool:
        """Return whether `heading` resembles no hypothesis and most cells resemble no label.

        Args:
            heading: The heading of a column in a wide table.
            sample_cells: Non-empty cells of that column, as (contract id, cell) pairs.
        """
        contract_by_checklist = {
            id(self._checklists[contract_id][0]): contract_id
            for contract_id, _ in sample_cells
            if contract_id in self._checklists
        }
        known_labels = list(self._label_set)
        for contract_id in contract_by_checklist.values():
            if self.get_hypothesis_resolver(contract_id).has_close_match(heading):
                return False
            _, playbook = self._checklists[contract_id]
            for entry in playbook.values():
                known_labels += entry.options
        label_resolver = self._get_label_resolver(tuple(known_labels))
        label_count = sum(label_resolver.has_close_match(cell) for _, cell in sample_cells)
        return label_count < len(sample_cells) / 2

    def _get_label_resolver(self, labels: tuple[str, ...]) -> NameResolver:
        if labels not in self._label_resolvers:
            self._label_resolvers[labels] = NameResolver("label", labels)
        return self._label_resolvers[labels]


def read_label_table(path: Path, resolver: LabelNameResolver) -> InputTable:
    """Return the table of labels in `path`, with any rows that a sort moved above its header.

    Raises:
        InputError: The file is unreadable, or has no header.
    """
    table, rows_above = read_sorted_table(path, "contract", preferred_columns=LONG_COLUMNS)
    contract_column = table.find_column("contract")
    label_column = table.find_column("label") if table.has_columns("hypothesis") else None

    def is_preamble(row: NumberedRow) -> bool:
        cells = dict(enumerate(row[1]))
        if resolver.contracts.has_match(cells.pop(contract_column or 0, "")):
            return False
        label_cells = cells.values() if label_column is None else [cells.get(label_column, "")]
        has_label = any(map(resolver.is_known_label, label_cells))
        return not (has_label or any(map(parse_reference, cells.values())))

    # A title is a single cell, wherever it is. Any other preamble ends at the first data row.
    multi_cell_rows = (row for row in rows_above if sum(map(bool, row[1])) > 1)
    table.prepend_rows(dropwhile(is_preamble, multi_cell_rows))
    return table


def is_audit_sheet(path: Path) -> bool:
    """Return whether the table in `path` was exported from an audit.

    Raises:
        InputError: The file is unreadable, or has no header.
    """
    table, rows_above = read_sorted_table(path, "contract", preferred_columns=LONG_COLUMNS)
    references = (parse_reference(cell) for _, cells in rows_above + table.rows for cell in cells)
    return any(reference and reference.kind is ReviewKind.AUDIT for reference in references)


def list_label_rows(table: InputTable, resolver: LabelNameResolver) -> list[LabelRow]:
    """Return a row for each decision that `table` names, whether or not it has a label.

    Raises:
        InputError: `table` has no column of labels, or was sorted without some of its columns.
    """
    if table.find_column("hypothesis") is None:
        return list(_iter_wide_rows(table, resolver))
    rows = list(_iter_long_rows(table))
    _check_row_alignment(rows)
    return rows


def _iter_long_rows(table: InputTable) -> Iterator[LabelRow]:
    if table.find_column("label") is None:
        raise InputError(f"{table.header_location} has no `label` column: add one")
    has_run_sheet_columns = table.has_columns("hypothesis_text", "disagreement")
    is_exported = has_run_sheet_columns or table.has_columns("question", "passage", "options")
    wording_column = "hypothesis_text" if table.has_columns("hypothesis_text") else "question"
    columns = (*LONG_COLUMNS, "passages", "notes", wording_column, REFERENCE_COLUMN)
    for location, cells in table.select(*columns):
        contract, hypothesis, label, passages, note, wording, reference_cell = cells
        reference = parse_reference(reference_cell) if reference_cell else None
        if contract or label or note or reference:
            yield LabelRow(
                location=location,
                contract=contract,
                hypothesis=hypothesis,
                label=label,
                passages=passages,
                note=note,
                wording=wording,
                reference=reference,
                is_exported=is_exported,
            )
    if is_exported:  # its other columns are for the reviewer, and are not misspelled headings
        table.used_columns.update(range(len(table.header)))


def _check_row_alignment(rows: list[LabelRow]) -> None:
    """Reject a sheet in which a row has the reference of another row."""
    name_hashes = {row.reference.name_hash for row in rows if row.reference}
    for row in rows:
        if row.reference is None:
            continue
        name_hash = hash_text(row.contract, row.hypothesis)
        if name_hash != row.reference.name_hash and name_hash in name_hashes:
            raise InputError(
                f"{row.location}: the `{REFERENCE_COLUMN}` cell belongs to another row, as after "
                "sorting only some of the columns; undo the sort, and sort all columns together"
            )


def _iter_wide_rows(table: InputTable, resolver: LabelNameResolver) -> Iterator[LabelRow]:
    """Yield each cell of the label columns."""
    contract_column = table.find_column("contract") or 0
    # A row with the wrong delimiter parses as a contract name without a label.
    for location, (contract_name,) in table.select("contract"):
        if contract_name:
            resolver.contracts.resolve(contract_name, location)
    label_columns = _find_label_columns(table, contract_column, resolver)
    if not label_columns:
        raise InputError(
            f"{table.header_location} has no column of labels: add `hypothesis` and `label`, "
            "or one column for each hypothesis id"
        )
    table.used_columns.update(label_columns)
    for row_number, cells in table.rows:
        row_location = table.format_location(row_number)
        for column in label_columns:
            if cells[column] or cells[contract_column]:
                yield LabelRow(
                    location=f"{row_location}, column {column + 1}",
                    contract=cells[contract_column],
                    hypothesis=table.header[column],
                    label=cells[column],
                )


def _find_label_columns(
    table: InputTable, contract_column: int, resolver: LabelNameResolver
) -> list[int]:
    """Return the indexes of a wide table's columns, other than the contract and any comments."""
    # Leading columns without a heading are a row index, such as the one that pandas writes.
    first_named_column = next(column for column, heading in enumerate(table.header) if heading)
    label_columns = []
    for column in range(first_named_column, len(table.header)):
        if column == contract_column:
            continue
        filled_rows = ((row_number, cells) for row_number, cells in table.rows if cells[column])
        sample_cells = []
        for row_number, cells in islice(filled_rows, _COLUMN_SAMPLE_SIZE):
            location = table.format_location(row_number)
            contract_id = resolver.contracts.resolve(cells[contract_column], location)
            sample_cells.append((contract_id, cells[column]))
        if not sample_cells or not resolver.is_comment_column(table.header[column], sample_cells):
            label_columns.append(column)
    return label_columns
