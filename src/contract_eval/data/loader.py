"""Loading of a dataset from a source of contracts, a checklist, label files and a label set."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.checklist import Checklist, read_checklist
from contract_eval.data.contract_labels import (
    apply_checklist,
    apply_gold_labels,
    canonicalize_gold_labels,
    read_contract_labels,
)
from contract_eval.data.dataset import (
    NLI_LABELS,
    Contract,
    Dataset,
    sort_ids,
)
from contract_eval.data.files import Paths, StrPath, expand_path, expand_paths
from contract_eval.data.label_set import LabelSet, get_label_set_path, read_label_set
from contract_eval.data.name_matching import (
    CONTRACT_SUFFIXES,
    NameResolver,
)
from contract_eval.data.sheet_reference import SampleRow
from contract_eval.data.source_files import SourceFiles
from contract_eval.data.sources import contractnli
from contract_eval.data.sources.documents import (
    DirectoryOptions,
    find_document_texts,
    read_documents,
    read_named_document,
)
from contract_eval.data.sources.jsonl import read_jsonl, read_jsonl_texts
from contract_eval.data.validation import validate_dataset
from contract_eval.errors import InputError

_SAMPLE_DIRECTORY = Path(__file__).with_name("sample")
_CONTRACTNLI_PREFIX = "contractnli:"
_JSONL_SUFFIXES = (".jsonl", ".ndjson")
_SOURCE_REMEDY = (
    "specify `sample`, `contractnli:test`, a ContractNLI .json or .zip, a .jsonl file, "
    f"or a directory of {', '.join(CONTRACT_SUFFIXES)} files"
)
# Satisfies the sources that require a checklist when the caller needs only the contract text.
_PLACEHOLDER_CHECKLIST = Checklist({"h1": "Anything."}, playbook={}, unused_columns=[])


class _SourceContent(NamedTuple):
    dataset_name: str
    contracts: list[Contract]
    files: SourceFiles = SourceFiles()


def load_dataset(
    source: StrPath,
    *,
    checklist: StrPath | None = None,
    labels: Paths | None = None,
    label_set: LabelSet | None = None,
    exclude: str | Sequence[str] = (),
    skip_unreadable: bool = False,
    group_by_directory: bool = False,
    keep_labels: Collection[str] = (),
) -> Dataset:
    """Load and validate contracts, their hypotheses and any gold labels.

    A leading `~` in a path is expanded. Text and CSV files must be UTF-8.

    Args:
        source: The contracts, in one of these forms. A `Path` object is always treated as a path,
            even if it is named `sample`.

            - A directory, searched recursively, or one .txt, .md, .pdf, .docx, .html, .htm or .rtf
              file. A contract's id is its file name without the suffix, prefixed with its
              subdirectories if that name is not unique, and with the suffix if it still is not.
              `checklist` is required.
            - A .jsonl or .ndjson file with one object per line: `id`, `text`, and optionally
              `hypotheses` and `labels`.
            - `"sample"`: the twelve bundled contracts, with their checklist and labels.
            - `"contractnli:test"`, `"contractnli:dev"` or `"contractnli:train"`: a ContractNLI
              split. The archive is downloaded on first use, into `$CONTRACT_EVAL_CACHE` or the
              user's cache directory.
            - A ContractNLI .json or .zip file. An archive of several splits defaults to `test`;
              select another as `"file.zip:dev"`.
        checklist: The path of a CSV, XLSX or Markdown table with `id` and `hypothesis` columns,
            and optionally `options`, `guidance`, `weight` and `rewording` (see `PlaybookEntry`).
            A .txt or .md file may instead have one hypothesis per line, with the ids `h1`, `h2`
            and so on. It replaces the source's hypotheses, and a gold label of the source is
            retained only if the text of its hypothesis is unchanged.
        labels: The path of a CSV or XLSX table of gold labels, or a sequence of paths to merge.
            The long format has `contract`, `hypothesis` and `label` columns, and optionally
            `passages` (evidence quotes, separated by `||`). The wide format has `contract` and one
            column per hypothesis. These labels add to the source's and override them. An empty
            cell assigns no label.
        label_set: The labels that a prediction may use: a mapping of label to description, a
            sequence of labels, a comma-separated string such as `"yes,no"`, or the path of a CSV
            or XLSX table with a `label` column and `description`, `miss_cost` or both. The default
            is `entailment`, `contradiction` and `not_mentioned`.
        exclude: One or more globs of a directory's files to leave out, such as `"*.xlsx"`,
            `"drafts"` or `"2019/*.pdf"`. A glob matches a file or a subdirectory at any depth,
            ignoring case; one that starts with `./` matches from the top level only.
        skip_unreadable: Whether to leave out a directory's unreadable files instead of raising an
            error. `Dataset.files.skipped` has their causes. Labels for a skipped or excluded file
            are ignored.
        group_by_directory: Whether all files under each top-level subdirectory are one contract,
            whose id is the subdirectory's name. Its text has each file under its name, in natural
            order (`2` before `10`). `skip_unreadable` skips such a contract as a whole.
        keep_labels: The ids of the hypotheses whose rows in a review sheet apply although their
            wording has changed. Other rows apply only to the same contract text and wording, and a
            warning is logged for the rest.

    Returns:
        The dataset, with its contracts sorted by id: numerically if every id is an integer, and by
            code point otherwise.

    Raises:
        InputError: The input is invalid. The message names the file and, where there is one, the
            row and the value. The causes are:

            - A file is missing, unreadable, encrypted, in an unsupported format or not UTF-8.
            - A limit is exceeded: 200 MB per file (2,000 MB for JSON and JSON Lines), 10,000 pages
              per PDF, 10,000 hypotheses per checklist, or 50,000,000 cells per sheet.
            - A document has content that cannot be extracted, such as a scanned page when the
              `ocr` extra is not installed. One error lists all such files of a directory.
            - `exclude` or `group_by_directory` is set, and `source` is not made of document files.
            - There are no contracts, a contract has no text or no hypotheses, or an id is
              duplicated.
            - A table lacks a required column, or has an invalid row, option, weight or miss cost.
            - A contract, hypothesis or label name is unknown or ambiguous, two rows assign
              conflicting labels, or an evidence quote is not in its contract.
            - The label set has fewer than two distinct labels, or lacks a gold label of the source.
            - The ContractNLI split is unknown, or its download fails or has the wrong checksum.
    """
    parsed_label_set = read_label_set(NLI_LABELS if label_set is None else label_set)
    label_descriptions = parsed_label_set.descriptions
    parsed_checklist = None
    if checklist is not None:
        parsed_checklist = read_checklist(expand_path(checklist), label_descriptions)
    options = DirectoryOptions(
        exclude=_parse_globs(exclude),
        skip_unreadable=skip_unreadable,
        group_by_directory=group_by_directory,
        auxiliary_paths=_list_auxiliary_files(checklist, labels, label_set),
    )
    name, contracts, files = _read_source(source, parsed_checklist, label_descriptions, options)

    unused_columns = parsed_label_set.unused_columns
    if parsed_checklist:
        contracts = [apply_checklist(contract, parsed_checklist) for contract in contracts]
        unused_columns = parsed_checklist.unused_columns + unused_columns
    sample_rows: Sequence[SampleRow] = ()
    if labels is not None:
        gold_labels = read_contract_labels(
            contracts, labels, label_descriptions, files.omitted_contracts, keep_labels
        )
        sample_rows = gold_labels.sample_rows
        contracts = [apply_gold_labels(contract, gold_labels) for contract in contracts]
        unused_columns = unused_columns + gold_labels.unused_columns
    if label_set is not None or (parsed_checklist and parsed_checklist.playbook):
        contracts = canonicalize_gold_labels(contracts, label_descriptions, name)

    dataset = Dataset(
        name=name,
        contracts=_sort_contracts(contracts),
        labels=label_descriptions,
        miss_costs=parsed_label_set.miss_costs,
        unused_columns=tuple(unused_columns),
        source=_make_absolute(source),
        files=files,
        sample_rows=tuple(sample_rows),
    )
    validate_dataset(dataset)
    return dataset


def load_contract_text(
    source: StrPath,
    contract_id: str,
    checklist: StrPath | None,
    labels: Paths | None,
    label_set: LabelSet | None,
    *,
    exclude: str | Sequence[str] = (),
    group_by_directory: bool = False,
) -> str:
    """Return the text of the contract `contract_id`, exactly as it is sent to a model.

    The other parameters are those of `load_dataset`, except that `checklist` is never required.
    Of a directory, only the files of that contract are read.

    Raises:
        InputError: The source is invalid, or `contract_id` is unknown or ambiguous.
    """
    options = DirectoryOptions(
        exclude=_parse_globs(exclude),
        group_by_directory=group_by_directory,
        auxiliary_paths=_list_auxiliary_files(checklist, labels, label_set),
    )
    if _is_document_source(source):
        return read_named_document(expand_path(source), contract_id, options)
    label_descriptions = read_label_set(NLI_LABELS if label_set is None else label_set).descriptions
    parsed_checklist = _PLACEHOLDER_CHECKLIST
    if checklist is not None:
        parsed_checklist = read_checklist(expand_path(checklist), label_descriptions)
    contracts = _read_source(source, parsed_checklist, label_descriptions, options).contracts
    text_by_id = {contract.id: contract.text for contract in contracts}
    return text_by_id[NameResolver("contract", text_by_id).resolve(contract_id, source)]


def find_contract_texts(
    source: StrPath, files: SourceFiles, hashes: Mapping[str, str | None]
) -> dict[str, str]:
    """Read a stored run's contracts from `source` again, and return their texts by SHA-256 digest.

    A contract that is missing, modified or unreadable is not in the result.

    Args:
        source: The contracts, as for `load_dataset`.
        files: The `Dataset.files` that the run stored.
        hashes: The digest of each required contract, by id.

    Raises:
        InputError: `source` does not exist, or is an invalid data file.
    """
    path = expand_path(source)
    if _is_document_source(source):
        return find_document_texts(path, files, hashes)
    if path.suffix.lower() in _JSONL_SUFFIXES:
        texts = read_jsonl_texts(path)
    else:
        content = _read_source(source, _PLACEHOLDER_CHECKLIST, NLI_LABELS, DirectoryOptions())
        texts = [contract.text for contract in content.contracts]
    return {hashlib.sha256(text.encode()).hexdigest(): text for text in texts}


def _parse_globs(exclude: str | Sequence[str]) -> tuple[str, ...]:
    globs = [exclude] if isinstance(exclude, str | os.PathLike) else exclude or ()
    if not isinstance(globs, Collection) or not all(
        isinstance(glob, str | os.PathLike) and os.fspath(glob).strip() for glob in globs
    ):
        raise InputError(f"exclude is {exclude!r}: expected one or more globs, such as '*.xlsx'")
    return tuple(map(os.fspath, globs))


def _is_document_source(source: StrPath) -> bool:
    """Return whether `source` is an existing directory or contract file."""
    if not source or source == "sample" or _is_contractnli_name(source):
        return False
    path = expand_path(source)
    return path.is_dir() or (path.suffix.lower() in CONTRACT_SUFFIXES and path.exists())


def _is_contractnli_name(source: StrPath) -> bool:
    return isinstance(source, str) and source.startswith(_CONTRACTNLI_PREFIX)


def _make_absolute(source: StrPath) -> str:
    """Return a form of `source` that does not depend on the working directory."""
    if source == "sample" or _is_contractnli_name(source):
        return str(source)
    return os.fsencode(expand_path(source).absolute()).decode(errors="replace")


def _list_auxiliary_files(
    checklist: StrPath | None, labels: Paths | None, label_set: LabelSet | None
) -> list[Path]:
    """Return the input files that are not contracts, although they may share their directory."""
    paths = [expand_path(path) for path in (checklist, get_label_set_path(label_set)) if path]
    return paths + expand_paths(labels or [])


def _read_source(
    source: StrPath,
    checklist: Checklist | None,
    label_set: dict[str, str],
    options: DirectoryOptions,
) -> _SourceContent:
    if _is_document_source(source):
        return _read_document_source(expand_path(source), checklist, options)
    if options.exclude or options.group_by_directory:
        raise InputError(
            f"{os.fspath(source)!r} is not a directory, which --exclude and --group-by-directory "
            "require"
        )
    if source == "sample":
        return _SourceContent("sample", _read_sample())
    if _is_contractnli_name(source):
        split = str(source).removeprefix(_CONTRACTNLI_PREFIX)
        return _SourceContent(str(source), contractnli.read_published_split(split))

    archive_path, _, split = os.fspath(source).rpartition(":")
    has_split = archive_path.lower().endswith(".zip")
    path = expand_path(archive_path if has_split else source)
    if not source or not os.access(path, os.F_OK):
        raise InputError(f"{os.fspath(source)!r} does not exist: {_SOURCE_REMEDY}")
    name = path.resolve().name
    suffix = path.suffix.lower()
    if has_split:
        return _SourceContent(f"{name}:{split}", contractnli.read_archive(path, split))
    if suffix == ".zip":
        return _SourceContent(name, contractnli.read_archive(path, split=None))
    if suffix == ".json":
        return _SourceContent(name, contractnli.read_json(path))
    if suffix in _JSONL_SUFFIXES:
        return _SourceContent(name, read_jsonl(path, checklist, label_set))
    raise InputError(f"{path} is not a supported data format: {_SOURCE_REMEDY}")


def _read_sample() -> list[Contract]:
    checklist = read_checklist(_SAMPLE_DIRECTORY / "checklist.csv")
    directory = _SAMPLE_DIRECTORY / "contracts"
    contracts = _read_document_source(directory, checklist, DirectoryOptions()).contracts
    gold_labels = read_contract_labels(contracts, _SAMPLE_DIRECTORY / "labels.csv", NLI_LABELS)
    return [apply_gold_labels(contract, gold_labels) for contract in contracts]


def _read_document_source(
    path: Path, checklist: Checklist | None, options: DirectoryOptions
) -> _SourceContent:
    if checklist is None:
        raise InputError(f"{path} has no hypotheses: specify a file of them as --checklist")
    texts, files = read_documents(path, options)
    contracts = [
        Contract(contract_id, text, checklist.hypotheses, playbook=checklist.playbook)
        for contract_id, text in texts.items()
    ]
    return _SourceContent(path.resolve().name, contracts, files)


def _sort_contracts(contracts: list[Contract]) -> tuple[Contract, ...]:
    sorted_ids = sort_ids(contract.id for contract in contracts)
    rank_by_id = {contract_id: rank for rank, contract_id in enumerate(sorted_ids)}
    return tuple(sorted(contracts, key=lambda contract: rank_by_id[contract.id]))
