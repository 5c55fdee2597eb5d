"""Export of a review as an Excel or CSV file, for offline labelling."""

from pathlib import Path

from contract_eval.data.csv_output import write_csv
from contract_eval.data.sheet_reference import SheetReference
from contract_eval.errors import InputError
from contract_eval.review.contract_texts import UNAVAILABLE_TEXT
from contract_eval.review.service import ReviewItem, ReviewService
from contract_eval.review.workbook import CONTRACT_TEXT_WARNING, ExportRow, write_workbook
from contract_eval.store.annotation_log import format_notes
from contract_eval.store.sheet_orders import build_references

MAX_ROWS = 10_000

_MAX_PASSAGE_CHARACTERS = 1500  # about what fits in a spreadsheet's tallest row
_MIN_EXCERPT_CHARACTERS = 300
_ELLIPSIS = " […]"
_QUOTE_MARKER = "[Quoted by a model]"
_GUESS_MARKER = "[A guess. The relevant clause may be elsewhere.]"
_NO_PASSAGE_MARKER = "[No passage was found. Read the contract.]"


def export_review(service: ReviewService, path: Path) -> int:
    """Write up to `MAX_ROWS` pending decisions in sampling order, and return the row count.

    The decisions that are done and have a note follow them.

    Args:
        service: The review to export.
        path: File to create. Its extension selects the format.

    Raises:
        InputError: If `path` already exists, or its extension is not `.xlsx` or `.csv`.
    """
    extension = path.suffix.lower()
    if extension not in (".xlsx", ".csv"):
        raise InputError(f"{path}: the export file's extension must be .xlsx or .csv")
    if path.exists():
        raise InputError(
            f"{path} already exists and may contain labels; "
            "import and delete it, or export to another path"
        )
    annotations = service.read_annotations()
    notes = {key: format_notes(annotations.get(key, {}).values()) for key in service.order}
    keys = dict.fromkeys(service.list_pending(reviewer="")[:MAX_ROWS])
    keys |= {key: None for key, note in notes.items() if note}
    references = build_references(service.sampling_order, service.data, service.kind)
    items = [service.build_item(key) for key in keys]
    rows = [
        _build_row(row_number, item, service, notes[key], references[key])
        for row_number, (key, item) in enumerate(zip(keys, items, strict=True), start=1)
    ]
    if extension == ".csv":
        write_csv(path, ExportRow._fields, rows, title=CONTRACT_TEXT_WARNING)
    else:
        write_workbook(path, rows, items, service.contract_texts)
    return len(rows)


def _build_row(
    row_number: int,
    item: ReviewItem,
    service: ReviewService,
    earlier_notes: str,
    reference: SheetReference,
) -> ExportRow:
    return ExportRow(
        order=row_number,
        contract=item.contract,
        hypothesis=item.hypothesis,
        question=item.question,
        guidance=item.guidance,
        label="",
        passage=_format_passages(item, service.contract_texts[item.contract]),
        notes="",
        earlier_notes=earlier_notes,
        options=" | ".join(label for label, _ in item.options),
        reference=reference.format_cell(),
    )


def _format_passages(item: ReviewItem, contract_text: str) -> str:
    """Return the passages of `item`, one per line, below a line that says where they come from."""
    if contract_text == UNAVAILABLE_TEXT:
        return contract_text
    unique_passages = dict.fromkeys(
        " ".join(contract_text[start:end].split()) for start, end in item.passages
    )
    if not unique_passages:
        return _NO_PASSAGE_MARKER
    max_length = max(_MAX_PASSAGE_CHARACTERS // len(unique_passages), _MIN_EXCERPT_CHARACTERS)
    text = "\n".join(unique_passages)
    if len(text) > _MAX_PASSAGE_CHARACTERS:
        excerpts = (_truncate(passage, max_length) for passage in unique_passages)
        text = _truncate("\n".join(excerpts), _MAX_PASSAGE_CHARACTERS)
    return f"{_QUOTE_MARKER if item.has_quoted_passages else _GUESS_MARKER}\n{text}"


def _truncate(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - len(_ELLIPSIS)] + _ELLIPSIS
