"""`review.csv`: the run directory's list of decisions to label, with no contract text."""

import hashlib
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.csv_output import write_csv
from contract_eval.data.files import write_atomically
from contract_eval.data.label_tables import LONG_COLUMNS
from contract_eval.data.sheet_reference import REFERENCE_COLUMN, ReviewKind, SheetReference
from contract_eval.review.predictions import PredictionSummary, summarize_unlabelled_predictions
from contract_eval.review.stored_order import update_stored_order
from contract_eval.store.run import Run
from contract_eval.store.sheet_orders import build_references
from contract_eval.store.splits import select_split

_COLUMNS = (
    *LONG_COLUMNS,
    "hypothesis_text",
    "disagreement",
    "replies",
    "answers",
    REFERENCE_COLUMN,
)
_TEMPORARY_FILENAME = ".review.new"
_CHECKSUM_FILENAME = ".review.sha256"  # the SHA-256 and the name of the last sheet written


class _SheetRow(NamedTuple):
    """One row, in the order of `_COLUMNS`."""

    contract_id: str
    hypothesis_id: str
    label: None  # for the reviewer to fill in
    hypothesis_text: str
    disagreement: float | None  # fraction of valid answers that differ from the most common
    valid_answer_count: int
    answer_summary: str | None
    reference: str


def write_review_sheet(run: Run) -> Path | None:
    """Write an up-to-date review sheet in the directory of `run`, and return its path.

    A sheet that has been edited is never overwritten: the new sheet is then `review-2.csv`, and
    so on. A holdout is left out. If every decision has a gold label, write nothing and return None.
    """
    [source] = select_split([run], None)
    data = source.manifest.data
    predictions = summarize_unlabelled_predictions(source)
    if not predictions:
        return None
    is_contested = {key: summary.is_contested for key, summary in predictions.items()}
    order = update_stored_order(source, is_contested, is_in_use=_has_edited_sheet(run.path))
    rows = []
    for key, reference in build_references(order, data, ReviewKind.LABELS).items():
        if summary := predictions.get(key):
            contract_id, hypothesis_id = key
            text = data.get_hypotheses(contract_id)[hypothesis_id]
            rows.append(_build_row(contract_id, hypothesis_id, text, summary, reference))
    temporary_path = run.path / _TEMPORARY_FILENAME
    write_csv(temporary_path, _COLUMNS, rows)
    return _install_sheet(temporary_path, run.path)


def _install_sheet(temporary_path: Path, run_directory: Path) -> Path:
    """Move a new sheet to the first name that is unused or holds the unedited previous sheet.

    If the previous sheet had the same content when it was written, return it instead.
    """
    digest = _hash_file(temporary_path)
    last_digest, _, last_filename = _read_checksum_record(run_directory).partition("  ")
    for sheet_number in count(1):
        filename = "review.csv" if sheet_number == 1 else f"review-{sheet_number}.csv"
        sheet_path = run_directory / filename
        if not sheet_path.exists():
            break
        if digest == last_digest and filename == last_filename:
            temporary_path.unlink()
            return sheet_path
        with suppress(OSError):  # Windows locks a file that is open in another program
            if _hash_file(sheet_path) == last_digest:
                sheet_path.unlink()
                break
    temporary_path.replace(sheet_path)
    with write_atomically(run_directory / _CHECKSUM_FILENAME) as checksum_path:
        checksum_path.write_text(f"{digest}  {filename}", encoding="ascii")
    return sheet_path


def _has_edited_sheet(run_directory: Path) -> bool:
    record = _read_checksum_record(run_directory)
    if not record:
        return False
    return any(_hash_file(path) not in record for path in run_directory.glob("review*.csv"))


def _read_checksum_record(run_directory: Path) -> str:
    path = run_directory / _CHECKSUM_FILENAME
    return path.read_bytes().decode("ascii", "replace") if path.exists() else ""


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _build_row(
    contract_id: str,
    hypothesis_id: str,
    hypothesis_text: str,
    summary: PredictionSummary,
    reference: SheetReference,
) -> _SheetRow:
    valid_counts = {label: total for label, total in summary.label_counts.items() if label}
    valid_answer_count = sum(valid_counts.values())
    disagreement = None
    answer_summary = None
    if valid_answer_count:
        disagreement = round(1 - max(valid_counts.values()) / valid_answer_count, 3)
        answer_summary = " | ".join(
            f"{label} ({total})" for label, total in sorted(valid_counts.items())
        )
    return _SheetRow(
        contract_id=contract_id,
        hypothesis_id=hypothesis_id,
        label=None,
        hypothesis_text=hypothesis_text,
        disagreement=disagreement,
        valid_answer_count=valid_answer_count,
        answer_summary=answer_summary,
        reference=reference.format_cell(),
    )
