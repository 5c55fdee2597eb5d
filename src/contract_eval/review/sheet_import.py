"""Import of a filled sheet into a review, as a three-way merge with its previous import."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from contract_eval.analysis.formatting import format_count
from contract_eval.data.gold_labels import GoldLabels
from contract_eval.data.sheet_reference import ReviewKind, hash_text
from contract_eval.errors import InputError
from contract_eval.review.service import ReviewService
from contract_eval.store.annotation_log import (
    Annotation,
    DecisionKey,
    normalize_reviewer,
    read_annotation_history,
)
from contract_eval.store.import_log import ImportedRow, SheetImport, append_imports, read_imports
from contract_eval.store.label_overrides import create_label_reader
from contract_eval.store.label_transfer import check_retained_ids
from contract_eval.store.sheet_orders import store_sheet_orders

_MAX_CLEARED_ROWS = 5

type _Rows = Mapping[DecisionKey, ImportedRow]


@dataclass
class ImportResult:
    """What an import did with each filled row.

    Attributes:
        reviewer: The name under which the rows were recorded.
        new_count: The rows whose label or `unsure` was recorded.
        changed_count: Those of them that replaced another judgment by the same reviewer.
        note_count: The rows in which only the note was new.
        withdrawn_count: The judgments that were withdrawn because their cell was cleared.
        unchanged_count: The rows that had been imported before.
        warnings: Sentences on the rows that were not imported, and on the choice of `reviewer`.
    """

    reviewer: str
    new_count: int = 0
    changed_count: int = 0
    note_count: int = 0
    withdrawn_count: int = 0
    unchanged_count: int = 0
    warnings: list[str] = field(default_factory=list)

    def describe(self) -> str:
        """Return one sentence that has each of the counts that is not 0."""
        counts = {
            f"{self.changed_count:,} changed": self.changed_count,
            f"{self.withdrawn_count:,} withdrawn": self.withdrawn_count,
            format_count(self.note_count, "note"): self.note_count,
            f"{format_count(self.unchanged_count, 'row')} imported before": self.unchanged_count,
        }
        details = ", ".join(text for text, row_count in counts.items() if row_count)
        summary = f"Imported {format_count(self.new_count, 'new label')}"
        return f"{summary} ({details})." if details else f"{summary}."


class _Sheet(NamedTuple):
    """A file that is being imported."""

    stem: str
    path_hash: str
    rows: _Rows  # the filled rows that are under review
    blank_keys: set[DecisionKey]

    def is_copy_of(self, earlier: SheetImport) -> bool:
        """Return whether `earlier` had exactly the filled rows of this file."""
        return set(earlier.rows) == set(self.rows.values())

    def is_revision_of(self, earlier: SheetImport) -> bool:
        """Return whether this file can be a later version of the one imported as `earlier`.

        If most of the earlier rows are no longer filled, it is another part of the work instead,
        unless it is at the same path and either adds nothing or clears only a few.
        """
        earlier_keys = _index_rows(earlier).keys()
        if 2 * len(earlier_keys & self.rows.keys()) >= len(earlier_keys):
            return True
        if self.path_hash != earlier.path_hash:
            return False
        cleared_count = len(earlier_keys & self.blank_keys)
        return cleared_count <= _MAX_CLEARED_ROWS or self.rows.keys() <= earlier_keys

    def has_rows_of(self, earlier: SheetImport) -> bool:
        """Return False if `earlier` has only decisions that this file does not list."""
        listed_keys = self.rows.keys() | self.blank_keys
        return not earlier.rows or not listed_keys.isdisjoint(_index_rows(earlier))


def import_review(
    service: ReviewService,
    path: Path,
    reviewer: str | None = None,
    keep_labels: Collection[str] = (),
) -> ImportResult:
    """Record the labels and notes in a file, and the sampling design that it carries.

    Only rows that changed since the file's previous import are applied. A cleared cell withdraws
    the label that the file had there.

    Args:
        service: The review to update.
        path: An exported file, a review sheet or a table of labels.
        reviewer: The name under which to record the rows. The default is the name of the file,
            with a number if another file of that name has been imported.
        keep_labels: The hypothesis ids whose rows apply although their wording changed.

    Raises:
        InputError: The file is unreadable, invalid or from an audit that `service` is not, or
            `reviewer` is empty.
    """
    if reviewer is not None and not reviewer.strip():
        raise InputError("reviewer must not be empty")
    check_retained_ids(keep_labels, service.data, str(service.run.path))
    content = create_label_reader(service.data, keep_labels).read_files(path)
    if content.is_audit and service.kind is not ReviewKind.AUDIT:
        raise InputError(f"{path} is the sheet of an audit: import it with --audit")
    all_rows = _list_filled_rows(content)
    sheet = _Sheet(
        stem=path.stem,
        path_hash=hash_text(str(path.resolve())),
        rows={key: row for key, row in all_rows.items() if key in service.predictions},
        blank_keys=content.blank_keys & service.predictions.keys(),
    )
    run_directory = service.run.path
    imports = [record for record in read_imports(run_directory) if record.kind is service.kind]
    result = ImportResult(reviewer or _choose_reviewer(sheet, imports))
    result.warnings += content.list_warnings()
    result.warnings += _describe_rows_outside_review(service, all_rows)
    previous_import = _find_previous_import(sheet, imports, result.reviewer)
    if reviewer is None:
        result.warnings += _describe_reviewer_choice(sheet, result.reviewer, previous_import)

    annotations = _merge_rows(service, sheet, previous_import, result)
    if sheet.rows:
        store_sheet_orders(run_directory, content.sample_rows, service.kind)
    service.record_annotations(annotations)
    is_repeated = (
        previous_import is not None
        and previous_import.path_hash == sheet.path_hash
        and sheet.is_copy_of(previous_import)
    )
    if (sheet.rows or annotations) and not is_repeated:
        record = SheetImport(
            kind=service.kind,
            reviewer=result.reviewer,
            file_stem=sheet.stem,
            path_hash=sheet.path_hash,
            timestamp=time.time(),
            rows=tuple(sheet.rows.values()),
        )
        append_imports(run_directory, [record])
    service.reload()
    return result


def _list_filled_rows(content: GoldLabels) -> dict[DecisionKey, ImportedRow]:
    labels = {
        (contract_id, hypothesis_id): label
        for contract_id, contract_labels in content.labels.items()
        for hypothesis_id, label in contract_labels.items()
    }
    return {
        key: ImportedRow(
            *key,
            label=labels.get(key),
            unsure=key in content.unsure_keys and key not in labels,
            note=content.notes.get(key, ""),
        )
        for key in sorted({*labels, *content.unsure_keys, *content.notes})
    }


def _index_rows(sheet_import: SheetImport) -> dict[DecisionKey, ImportedRow]:
    return {(row.contract, row.hypothesis): row for row in sheet_import.rows}


def _choose_reviewer(sheet: _Sheet, imports: Sequence[SheetImport]) -> str:
    """Return the reviewer of an earlier version of the file, or else a name that no file has."""
    for earlier in reversed(imports):
        if earlier.path_hash == sheet.path_hash and sheet.is_revision_of(earlier):
            return earlier.reviewer
    for earlier in reversed(imports):
        has_same_name = normalize_reviewer(earlier.file_stem) == normalize_reviewer(sheet.stem)
        if has_same_name and sheet.is_copy_of(earlier):
            return earlier.reviewer
    used_names = {normalize_reviewer(earlier.reviewer) for earlier in imports}
    names = (sheet.stem if number == 1 else f"{sheet.stem} ({number})" for number in count(1))
    return next(name for name in names if normalize_reviewer(name) not in used_names)


def _describe_reviewer_choice(
    sheet: _Sheet, reviewer: str, previous_import: SheetImport | None
) -> list[str]:
    if previous_import is None and reviewer.startswith(f"{sheet.stem} ("):
        return [
            f"Another file named {sheet.stem!r} was imported before, so this one counts as the "
            f"reviewer {reviewer!r}. To correct an earlier file, pass its --reviewer."
        ]
    if previous_import and (
        previous_import.path_hash != sheet.path_hash or not sheet.is_copy_of(previous_import)
    ):
        return [
            f"The file counts as a version of the one imported for {reviewer!r}. For another "
            "person's file, pass --reviewer NAME."
        ]
    return []


def _find_previous_import(
    sheet: _Sheet, imports: Sequence[SheetImport], reviewer: str
) -> SheetImport | None:
    """Return the import by `reviewer` that the changes in `sheet` are relative to, if any."""
    revised_imports = [
        earlier
        for earlier in reversed(imports)
        if normalize_reviewer(earlier.reviewer) == normalize_reviewer(reviewer)
        and sheet.is_revision_of(earlier)
        and sheet.has_rows_of(earlier)
    ]
    # The latest at the same path; else an identical one, which this is a copy of; else the latest.
    return min(
        revised_imports,
        key=lambda earlier: (
            earlier.path_hash != sheet.path_hash,
            earlier.path_hash != sheet.path_hash and not sheet.is_copy_of(earlier),
        ),
        default=None,
    )


def _merge_rows(
    service: ReviewService, sheet: _Sheet, previous_import: SheetImport | None, result: ImportResult
) -> list[Annotation]:
    """Return the annotations that apply the changes in `sheet`, and count them in `result`."""
    reviewer_key = normalize_reviewer(result.reviewer)
    history = [
        annotation
        for annotation in read_annotation_history(service.run.path, service.kind)
        if normalize_reviewer(annotation.reviewer) == reviewer_key
        and annotation.applies_to(service.data)
    ]
    latest_annotations = {annotation.key: annotation for annotation in history}
    if previous_import:
        previous_rows = _index_rows(previous_import)
    else:  # a row that the reviewer has recorded in any way, and perhaps revised since, is not new
        recorded_rows = set(map(_convert_to_row, history))
        previous_rows = {key: row for key, row in sheet.rows.items() if row in recorded_rows}
    cleared_keys = sorted((previous_rows.keys() & sheet.blank_keys) - sheet.rows.keys())

    annotations = []
    for key in (*sheet.rows, *cleared_keys):
        empty_row = ImportedRow(*key)
        latest = latest_annotations.get(key)
        current_row = _convert_to_row(latest) if latest else empty_row
        base_row = previous_rows.get(key, empty_row) if latest else empty_row
        row = _merge_row(base_row, current_row, sheet.rows.get(key, empty_row))
        if row == current_row:
            result.unchanged_count += key in sheet.rows
            continue
        _count_change(result, current_row, row)
        annotations.append(
            Annotation(
                *key,
                reviewer=result.reviewer,
                # The clock that stamped `latest` may be ahead of this one.
                timestamp=max(time.time(), latest.timestamp if latest else 0),
                label=row.label,
                unsure=row.unsure,
                note=row.note,
            )
        )
    return annotations


def _convert_to_row(annotation: Annotation) -> ImportedRow:
    return ImportedRow(*annotation.key, annotation.label, annotation.unsure, annotation.note)


def _merge_row(base: ImportedRow, current: ImportedRow, new: ImportedRow) -> ImportedRow:
    """Return `current` with the judgment and the note of `new`, each if it differs from `base`."""
    if (new.label, new.unsure) != (base.label, base.unsure):
        current = replace(current, label=new.label, unsure=new.unsure)
    if new.note != base.note:
        current = replace(current, note=new.note)
    return current


def _count_change(result: ImportResult, old: ImportedRow, new: ImportedRow) -> None:
    if (old.label, old.unsure) == (new.label, new.unsure):
        result.note_count += 1
    elif new.label or new.unsure:
        result.new_count += 1
        result.changed_count += bool(old.label or old.unsure)
    else:
        result.withdrawn_count += 1


def _describe_rows_outside_review(service: ReviewService, rows: _Rows) -> list[str]:
    data = service.data
    hidden_count = gold_count = different_count = other_count = 0
    for key in rows.keys() - service.predictions.keys():
        contract_id, hypothesis_id = key
        if contract_id in data.hidden_contracts:
            hidden_count += 1
        elif gold := data.contracts[contract_id].gold.get(hypothesis_id):
            gold_count += 1
            different_count += rows[key].label not in (None, gold)
        else:
            other_count += 1
    causes = {
        "for contracts of another split; import the file with --split all": hidden_count,
        f"for decisions that have a gold label, from which {different_count:,} differ; "
        "`review --audit` checks gold labels": gold_count,
        "for decisions that are not under review": other_count,
    }
    return [
        f"Not imported: {format_count(row_count, 'row')} {cause}."
        for cause, row_count in causes.items()
        if row_count
    ]
