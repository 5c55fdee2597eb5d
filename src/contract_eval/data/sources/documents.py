"""Contracts as document files: a single file, or a directory tree."""

import hashlib
import os
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.name_matching import CONTRACT_SUFFIXES, NameResolver
from contract_eval.data.readers.glyphs import IMAGE_PLACEHOLDER
from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.data.readers.ocr.usage import get_ocr_usage, track_ocr_usage
from contract_eval.data.readers.plain_text import read_plain_text
from contract_eval.data.source_files import SourceFiles
from contract_eval.data.sources.directory import (
    HTML_SUFFIXES,
    DirectoryListing,
    ListedFile,
    group_files,
    list_files,
)
from contract_eval.errors import InputError

_SUFFIX_LIST = ", ".join(CONTRACT_SUFFIXES)
_NO_TEXT = re.compile(rf"(?:\s|{re.escape(IMAGE_PLACEHOLDER)})*+")
_SKIP_REMEDY = "To continue without such files, pass --skip-unreadable or --exclude GLOB."

# Readers are slow to import, so each is imported on first use. Other suffixes are plain text.
_READER_BY_SUFFIX = {
    ".pdf": "contract_eval.data.readers.pdf.text:read_pdf",
    ".docx": "contract_eval.data.readers.word.text:read_docx",
    ".html": "contract_eval.data.readers.html.text:read_html",
    ".htm": "contract_eval.data.readers.html.text:read_html",
    ".rtf": "contract_eval.data.readers.rtf.text:read_rtf",
}
_REMEDY_BY_SUFFIX = {
    suffix: remedy
    for suffixes, remedy in {
        ".doc .docm .dot .dotx .odt .pages .wpd .wps": "open it and save it as .docx",
        ".png .jpg .jpeg .tif .tiff .heic": "save it as a PDF",
        ".eml .msg": "save its attachments, or print it to PDF",
        ".zip .7z .rar": "extract it",
    }.items()
    for suffix in suffixes.split()
}

_FilesById = Mapping[str, Sequence[ListedFile]]


class DirectoryOptions(NamedTuple):
    """The arguments of `load_dataset` that select and group files.

    Attributes:
        exclude: Globs of the files to exclude.
        skip_unreadable: Whether an unreadable file is recorded instead of raising an error.
        group_by_directory: Whether the files of each subdirectory are one contract.
        auxiliary_paths: Input files that are not contracts, such as the checklist.
    """

    exclude: tuple[str, ...] = ()
    skip_unreadable: bool = False
    group_by_directory: bool = False
    auxiliary_paths: Collection[Path] = ()


class Documents(NamedTuple):
    """The text of each contract by id, and the record of how the files were read."""

    texts: dict[str, str]
    files: SourceFiles


class _ReadResult(NamedTuple):
    texts: dict[str, str]  # by contract id
    ocr_contracts: list[str]
    errors: dict[ListedFile, str]


def read_document(path: Path) -> str:
    """Return the visible text of the contract file at `path`.

    Raises:
        InputError: The file is unreadable, is in an unsupported format, or has no text.
    """
    suffix = path.suffix.lower()
    if suffix not in CONTRACT_SUFFIXES or (not path.is_file() and path.exists()):
        remedy = _REMEDY_BY_SUFFIX.get(suffix, f"save it as one of {_SUFFIX_LIST}")
        raise InputError(f"{path} is in an unsupported format: {remedy}")
    extract_text: Callable[[Path], str] = read_plain_text
    if suffix in _READER_BY_SUFFIX:
        extract_text = pkgutil.resolve_name(_READER_BY_SUFFIX[suffix])
    text = extract_text(path)
    if _NO_TEXT.fullmatch(text) and not get_ocr_usage().deferred_count:
        raise InputError(f"{path} has no text: remove it, or print it to PDF if a script shows it")
    return text


def read_documents(root: Path, options: DirectoryOptions) -> Documents:
    """Read every contract of `root`, which is a file or a directory that is searched recursively.

    Raises:
        InputError: There are no readable contracts, or a file cannot be read and
            `options.skip_unreadable` is False. The message lists every such file.
    """
    listing, files_by_id = _list_contracts(root, options)
    files_by_id = _remove_page_assets(files_by_id)
    result = _read_contracts(files_by_id, options)
    if result.errors and not (options.skip_unreadable and result.texts):
        can_skip = root.is_dir() and not options.skip_unreadable
        raise _make_unreadable_error(list(result.errors.values()), can_skip=can_skip)
    if not result.texts and listing.excluded:
        raise InputError(f"{root} contains no contracts: --exclude matches all of its files")
    if not result.texts:
        raise InputError(f"{root} contains no contracts: add {_SUFFIX_LIST} files to it")
    files = SourceFiles(
        exclude=options.exclude,
        group_by_directory=options.group_by_directory,
        auxiliary=tuple(file.name for file in listing.auxiliary),
        excluded=tuple(file.name for file in listing.excluded),
        unmatched_globs=tuple(listing.unmatched_globs),
        skipped=_collect_skip_causes(files_by_id, result.errors),
        omitted_contracts=_list_omitted_contracts(listing, files_by_id, result, options),
        ocr_contracts=tuple(result.ocr_contracts),
        has_layout=True,
    )
    return Documents(result.texts, files)


def read_named_document(root: Path, contract_name: str, options: DirectoryOptions) -> str:
    """Return the text of the contract of `root` that `contract_name` denotes, reading no other.

    Raises:
        InputError: The name is unknown, ambiguous or excluded, or the contract cannot be read.
    """
    listing, files_by_id = _list_contracts(root, options)
    if not files_by_id:
        raise InputError(f"{root} contains no contracts: add {_SUFFIX_LIST} files to it")
    excluded_ids = [
        name for name in _list_excluded_ids(listing, options) if name not in files_by_id
    ]
    resolver = NameResolver("contract", [*files_by_id, *excluded_ids])
    contract_id = resolver.resolve(contract_name, root)
    if contract_id not in files_by_id:
        raise InputError(f"{root}: the contract {contract_id!r} matches --exclude")
    result = _read_contracts(_remove_page_assets({contract_id: files_by_id[contract_id]}), options)
    if result.errors:
        raise _make_unreadable_error(list(result.errors.values()), can_skip=False)
    return result.texts[contract_id]


def find_document_texts(
    root: Path, files: SourceFiles, hashes: Mapping[str, str | None]
) -> dict[str, str]:
    """Return the texts under `root` that have the given SHA-256 digests, by digest.

    Args:
        root: The directory or file.
        files: The record of the load that produced the digests.
        hashes: The digest of each required contract, by id. A contract is read from the files of
            its id if possible. Other files are read only if that fails, as after a rename.
    """
    options = _restore_options(root, files)
    missing_hashes = set(hashes.values())
    texts_by_hash: dict[str, str] = {}
    # A run keeps a contract that a later invocation excluded, so the globs are also dropped.
    for exclude in dict.fromkeys([files.exclude, ()]):
        _, files_by_id = _list_contracts(root, options._replace(exclude=exclude))
        for contract_id in sorted(files_by_id, key=lambda name: name not in hashes):
            if not missing_hashes:
                return texts_by_hash
            # The plain text is tried first, because it needs no OCR.
            for is_plain in [False] if files.has_layout else [True, False]:
                text = _read_contract(contract_id, files_by_id, options, is_plain=is_plain)
                digest = hashlib.sha256(text.encode()).hexdigest()
                if digest in missing_hashes:
                    missing_hashes.remove(digest)
                    texts_by_hash[digest] = text
                    break
    return texts_by_hash


def read_plain_texts(root: Path, files: SourceFiles, texts: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each contract in `texts` without its images and table columns, by id.

    Args:
        root: The directory or file.
        files: The record of the load that produced `texts`.
        texts: The loaded texts by id. One that differs from its file, as after a redaction by the
            caller, is not in the result.
    """
    options = _restore_options(root, files)
    _, files_by_id = _list_contracts(root, options)
    return {
        contract_id: _read_contract(contract_id, files_by_id, options, is_plain=True)
        for contract_id, text in texts.items()
        if contract_id in files_by_id
        and _read_contract(contract_id, files_by_id, options, is_plain=False) == text
    }


def _restore_options(root: Path, files: SourceFiles) -> DirectoryOptions:
    return DirectoryOptions(
        exclude=files.exclude,
        skip_unreadable=True,
        group_by_directory=files.group_by_directory,
        auxiliary_paths=[root / name for name in files.auxiliary],
    )


def _read_contract(
    contract_id: str, files_by_id: _FilesById, options: DirectoryOptions, *, is_plain: bool
) -> str:
    """Return the text of one contract, or "" if it is unreadable."""
    contract_files = _remove_page_assets({contract_id: files_by_id[contract_id]})
    with PLAIN_MODE.set(is_plain):
        return _read_contracts(contract_files, options).texts.get(contract_id, "")


def _list_contracts(root: Path, options: DirectoryOptions) -> tuple[DirectoryListing, _FilesById]:
    """Return the listing of `root`, and the files of each contract by id."""
    listing = list_files(root, options.exclude, options.auxiliary_paths)
    return listing, group_files(listing.selected, group_by_directory=options.group_by_directory)


def _remove_page_assets(files_by_id: _FilesById) -> _FilesById:
    """Remove the files, such as images, that are part of an HTML page in `files_by_id`."""
    files = [file for contract_files in files_by_id.values() for file in contract_files]
    candidates = [file for file in files if file.suffix not in CONTRACT_SUFFIXES]
    directories = {directory for file in candidates for directory in file.path.parents}
    asset_paths: set[Path] = set()
    for file in files:
        if file.suffix in HTML_SUFFIXES and file.path.parent in directories:
            from contract_eval.data.readers.html.text import list_page_assets  # slow to import

            with suppress(InputError):  # it is raised again when the page is read
                asset_paths |= list_page_assets(file.path)
    assets = {file for file in candidates if Path(os.path.realpath(file.path)) in asset_paths}
    return {
        contract_id: remaining_files
        for contract_id, contract_files in files_by_id.items()
        if (remaining_files := [file for file in contract_files if file not in assets])
    }


def _read_contracts(files_by_id: _FilesById, options: DirectoryOptions) -> _ReadResult:
    """Read each contract. One with an unreadable file has no text, since it would be incomplete.

    OCR is slow, so it starts only after every file has passed the other checks.
    """
    texts: dict[ListedFile, str] = {}
    errors: dict[ListedFile, str] = {}
    ocr_files: set[ListedFile] = set()
    for defer_ocr in (True, False):
        if errors and not options.skip_unreadable:
            break
        pending_files = [
            file
            for files in files_by_id.values()
            if errors.keys().isdisjoint(files)
            for file in files
            if file not in texts
        ]
        for file in pending_files:
            try:
                with track_ocr_usage(defer=defer_ocr) as usage:
                    text = _read_listed_file(file)
            except InputError as error:
                errors[file] = str(error)
                continue
            if not usage.deferred_count:
                texts[file] = text
            if usage.image_count:
                ocr_files.add(file)

    result = _ReadResult({}, [], errors)
    for contract_id, files in files_by_id.items():
        if all(file in texts for file in files):
            result.texts[contract_id] = _join_texts({file: texts[file] for file in files}, options)
            if not ocr_files.isdisjoint(files):
                result.ocr_contracts.append(contract_id)
    return result


def _read_listed_file(file: ListedFile) -> str:
    if file.error:
        raise InputError(file.error)
    return read_document(file.path)


def _join_texts(file_texts: Mapping[ListedFile, str], options: DirectoryOptions) -> str:
    """Return a contract's text, in which each file of a subdirectory follows its name."""
    sections = []
    for file, text in file_texts.items():
        name_in_directory = file.name.partition("/")[2]
        if not (options.group_by_directory and name_in_directory):
            return text
        sections.append(f"=== {name_in_directory} ===\n\n{text.strip('\n')}")
    return "\n\n".join(sections)


def _make_unreadable_error(messages: list[str], *, can_skip: bool) -> InputError:
    if len(messages) == 1:
        return InputError(f"{messages[0]}. {_SKIP_REMEDY}" if can_skip else messages[0])
    lines = [f"{len(messages):,} files cannot be read:", *(f"  {message}" for message in messages)]
    return InputError("\n".join([*lines, _SKIP_REMEDY] if can_skip else lines))


def _collect_skip_causes(
    files_by_id: _FilesById, errors: Mapping[ListedFile, str]
) -> dict[str, str]:
    """Return the cause for every file of each contract that has an unreadable file, by name."""
    causes = {}
    for files in files_by_id.values():
        unreadable_names = [file.name for file in files if file in errors]
        for file in files if unreadable_names else ():
            default_cause = (
                f"{file.name} is one contract with the unreadable {unreadable_names[0]}: "
                "repair or exclude that file"
            )
            cause = errors.get(file, default_cause).replace(str(file.path), file.name, 1)
            causes[file.name] = os.fsencode(cause).decode(errors="backslashreplace")
    return causes


def _list_excluded_ids(listing: DirectoryListing, options: DirectoryOptions) -> list[str]:
    """Return the ids that the wholly excluded contracts would have without the globs."""
    if not listing.excluded:
        return []
    excluded_files = set(listing.excluded)
    files_by_id = group_files(
        listing.selected + listing.excluded, group_by_directory=options.group_by_directory
    )
    return [name for name, files in files_by_id.items() if excluded_files.issuperset(files)]


def _list_omitted_contracts(
    listing: DirectoryListing,
    files_by_id: _FilesById,
    result: _ReadResult,
    options: DirectoryOptions,
) -> tuple[str, ...]:
    """Return the ids by which a label file may refer to an excluded or skipped contract."""
    contract_ids = [*files_by_id, *_list_excluded_ids(listing, options)]
    # A file in an unsupported format is keyed by its path, whereas labels usually have its stem.
    for file in (*result.errors, *listing.excluded):
        if file.suffix not in CONTRACT_SUFFIXES:
            path = Path(file.name)
            contract_ids += [path.stem, path.name, (path.parent / path.stem).as_posix()]
    return tuple(dict.fromkeys(name for name in contract_ids if name not in result.texts))
