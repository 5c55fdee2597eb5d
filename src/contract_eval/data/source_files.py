"""The record of which files of a directory became contracts, and how they were read."""

from collections.abc import Collection, Sequence

import msgspec


class SourceFiles(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How `load_dataset` selected and read a directory's files. A run directory stores it.

    Paths are relative to the directory, with `/` as the separator. Every attribute is empty or
    False for a source that is not made of document files.

    Attributes:
        exclude: The `exclude` globs.
        group_by_directory: Whether the files of each subdirectory are one contract.
        auxiliary: The paths of the checklist, label and label set files in the directory.
        excluded: The paths of the files that match a glob.
        unmatched_globs: The globs that match no file.
        skipped: The path of each file that `skip_unreadable` left out, mapped to the cause: a
            sentence that starts with the path.
        omitted_contracts: The ids that the excluded and skipped files would have had. Gold labels
            for them are ignored.
        ocr_contracts: The ids of the contracts whose text came, in whole or in part, from OCR.
        has_layout: Whether every text has its images and the columns of its PDF tables. If not,
            a stored hash may be that of a plain text, which omits both.
        plain_contracts: The ids of the contracts that keep a stored run's plain text.
    """

    exclude: tuple[str, ...] = ()
    group_by_directory: bool = False
    auxiliary: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    unmatched_globs: tuple[str, ...] = ()
    skipped: dict[str, str] = {}
    omitted_contracts: tuple[str, ...] = ()
    ocr_contracts: tuple[str, ...] = ()
    has_layout: bool = False
    plain_contracts: tuple[str, ...] = ()


def merge_source_files(
    stored_files: SourceFiles, new_files: SourceFiles, new_contract_ids: Collection[str]
) -> SourceFiles:
    """Return `new_files`, plus the stored flags of contracts not in `new_contract_ids`.

    A run keeps the answers for a contract that has left its data.
    """

    def merge_ids(stored_ids: tuple[str, ...], new_ids: tuple[str, ...]) -> tuple[str, ...]:
        return (*new_ids, *(name for name in stored_ids if name not in new_contract_ids))

    return msgspec.structs.replace(
        new_files,
        ocr_contracts=merge_ids(stored_files.ocr_contracts, new_files.ocr_contracts),
        has_layout=stored_files.has_layout and new_files.has_layout,
        plain_contracts=merge_ids(stored_files.plain_contracts, new_files.plain_contracts),
    )


def describe_source_files(files: SourceFiles, max_listed: int | None = None) -> list[str]:
    """Return the plain-text notes on `files` that the plan and the report show.

    Args:
        files: The record to describe.
        max_listed: The maximum number of files or contracts to name per kind, or None for all.
    """
    causes = list(files.skipped.values())
    notes = [f"Skipped: {cause}." for cause in causes[:max_listed]]
    if len(notes) < len(causes):
        notes.append(f"Skipped: {len(causes) - len(notes):,} more, of {len(causes):,} files.")
    if files.excluded:
        notes.append(f"Excluded: {_format_names(files.excluded, max_listed)}.")
    notes += [f"The exclude glob {glob!r} matches no file." for glob in files.unmatched_globs]
    if files.ocr_contracts:
        notes.append(
            f"Read by OCR, which can misread words: "
            f"{_format_names(files.ocr_contracts, max_listed)}. Check the text with --show-text."
        )
    if files.plain_contracts:
        notes.append(
            "Read without images or table columns, to match the stored answers and labels: "
            f"{_format_names(files.plain_contracts, max_listed)}."
        )
    return notes


def _format_names(names: Sequence[str], max_listed: int | None) -> str:
    listed_names = names[:max_listed]
    remainder = len(names) - len(listed_names)
    return ", ".join(listed_names) + (f" and {remainder:,} more" if remainder else "")
