"""`label-imports.jsonl`, which records what each imported sheet contained.

A later import applies only the rows that differ from the record, so it does not revert what
reviewers changed in the meantime.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.store.annotation_log import append_records, read_records

IMPORT_LOG_FILENAME = "label-imports.jsonl"


class ImportedRow(msgspec.Struct, frozen=True, array_like=True):
    """A row that has a label, `unsure` or a note. The fields are those of `Annotation`."""

    contract: str
    hypothesis: str
    label: str | None = None
    unsure: bool = False
    note: str = ""


class SheetImport(msgspec.Struct, frozen=True, kw_only=True):
    """One import of one file.

    Attributes:
        kind: The review that it was imported into.
        reviewer: The name under which its rows were recorded.
        file_stem: The file's name without its suffix.
        path_hash: A hash of the file's absolute path.
        timestamp: The time of the import, in Unix seconds.
        rows: Its filled rows.
    """

    kind: ReviewKind
    reviewer: str
    file_stem: str
    path_hash: str
    timestamp: float = msgspec.field(name="at")
    rows: tuple[ImportedRow, ...]


def read_imports(run_directory: Path) -> list[SheetImport]:
    """Return the imports into `run_directory`, oldest first."""
    imports = read_records(run_directory / IMPORT_LOG_FILENAME, SheetImport)
    return sorted(imports, key=lambda sheet_import: sheet_import.timestamp)


def append_imports(run_directory: Path, imports: Sequence[SheetImport]) -> None:
    """Append `imports` to the log of `run_directory`, as `append_records` does."""
    append_records(run_directory / IMPORT_LOG_FILENAME, imports)
