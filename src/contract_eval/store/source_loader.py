"""Opening a run directory or a predictions file as a `Source`."""

import os
from collections.abc import Iterable
from copy import copy

from msgspec.structs import replace

from contract_eval.data.files import expand_path
from contract_eval.errors import InputError
from contract_eval.store.annotation_log import (
    AnnotationsByDecision,
    collect_majority_labels,
    read_annotations,
)
from contract_eval.store.formats.predictions import PredictionsFile
from contract_eval.store.manifest import DataEntry
from contract_eval.store.run import JOURNAL_FILENAME, MANIFEST_FILENAME, Run
from contract_eval.store.source import Source
from contract_eval.store.splits import Split, select_split

SourceLike = str | os.PathLike[str] | Source


def open_source(source: SourceLike, split: Split | None = None) -> Source:
    """Open one split of recorded results, with the labels that reviewers have added to them.

    Args:
        source: A run directory (or its manifest or journal), a file in the study's
            `predictions.jsonl` format, or an open source.
        split: The contracts to read, as for `select_split`. By default a holdout is hidden.

    Raises:
        InputError: The path does not exist, its content is invalid, or `split` is empty.
    """
    return open_sources([source], split)[0]


def open_sources(sources: Iterable[SourceLike], split: Split | None = None) -> list[Source]:
    """Open each of `sources` as `open_source` does. What one holds out is held out in all."""
    return [
        _add_annotations(source)
        for source in select_split([_open_unsplit(source) for source in sources], split)
    ]


def _open_unsplit(source: SourceLike) -> Source:
    if isinstance(source, str | os.PathLike):
        return _open_path(source)
    if not hasattr(source, "manifest"):
        raise InputError(
            f"source has type {type(source).__name__}: pass a path or a run, and each of several "
            "as a separate argument"
        )
    return source


def _add_annotations(results: Source) -> Source:
    annotations = read_annotations(results.path)
    if not annotations:
        return results
    return replace_data(results, apply_annotations(results.manifest.data, annotations))


def replace_data(source: Source, data: DataEntry) -> Source:
    """Return a shallow copy of `source` whose manifest has `data`."""
    source = copy(source)
    source.manifest = replace(source.manifest, data=data)  # type: ignore[misc]
    return source


def apply_annotations(data: DataEntry, annotations: AnnotationsByDecision) -> DataEntry:
    """Return `data` with the majority label of `annotations` wherever it has no gold label."""
    contracts = dict(data.contracts)
    for contract_id, labels in collect_majority_labels(data, annotations).items():
        contract = contracts[contract_id]
        contracts[contract_id] = replace(contract, gold=labels | contract.gold)
    return replace(data, contracts=contracts)


def _open_path(location: str | os.PathLike[str]) -> Source:
    path = expand_path(location)
    if path.is_dir():
        return Run(path)
    is_run_file = path.name in (MANIFEST_FILENAME, JOURNAL_FILENAME)
    if is_run_file and (path.parent / MANIFEST_FILENAME).exists():
        return Run(path.parent)
    if not path.exists():
        raise InputError(f"{path} does not exist: pass a run directory or a predictions.jsonl file")
    return PredictionsFile(path)
