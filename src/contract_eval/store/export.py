"""Export of recorded results for other tools."""

from pathlib import Path
from typing import Literal, get_args

from contract_eval.data.csv_output import write_csv
from contract_eval.data.files import Paths, StrPath, expand_path
from contract_eval.errors import InputError
from contract_eval.store.annotation_log import ANNOTATION_LOG_FILENAMES
from contract_eval.store.formats.predictions_export import write_predictions
from contract_eval.store.import_log import IMPORT_LOG_FILENAME
from contract_eval.store.label_overrides import open_with_labels
from contract_eval.store.run import JOURNAL_FILENAME, MANIFEST_FILENAME
from contract_eval.store.source import Source
from contract_eval.store.source_loader import SourceLike, open_source
from contract_eval.store.splits import Split
from contract_eval.store.tidy import COLUMNS, iter_decision_tuples

ExportFormat = Literal["csv", "jev-benchmark"]

_FORMATS_BY_EXTENSION: dict[str, ExportFormat] = {
    ".csv": "csv",
    ".jsonl": "jev-benchmark",
    ".ndjson": "jev-benchmark",
}
# Other programs cannot open a file of text under one of these extensions.
_BINARY_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".gz", ".zip")
_RESERVED_FILENAMES = (
    MANIFEST_FILENAME,
    JOURNAL_FILENAME,
    IMPORT_LOG_FILENAME,
    *ANNOTATION_LOG_FILENAMES.values(),
)


def export(
    source: SourceLike,
    *,
    out: StrPath,
    format: ExportFormat | None = None,
    labels: Paths | None = None,
    split: Split | None = None,
) -> Path:
    """Write recorded results to a file.

    Args:
        source: A `Run`, a run directory or a `predictions.jsonl` file.
        out: The output file. An existing file is replaced.
        format: `csv` for one row per decision, or `jev-benchmark` for the published study's JSON
            Lines format, which holds only baseline and stability trials. By default the extension
            of `out` selects it: `.csv` or `.jsonl`.
        labels: One or more gold label files, which override the stored labels.
        split: `dev`, `holdout` or `all`, in a run that has a holdout. The default is `dev`.

    Returns:
        The path of the output file.

    Raises:
        InputError: `format` is unknown or does not fit the extension of `out`; `source`, `labels`
            or `split` is invalid; `out` is a directory, is not writable, or would overwrite results
            or labels; or the format is `jev-benchmark` and the baseline and stability trials are
            absent or incomplete.
    """
    if format is not None and format not in get_args(ExportFormat):
        raise InputError(f"unknown format {format!r}: use csv or jev-benchmark")
    results = open_with_labels(open_source(source, split), labels)
    output_path = expand_path(out)
    _validate_output_path(output_path, results)
    if _select_format(output_path, format) == "csv":
        write_csv(output_path, COLUMNS, iter_decision_tuples(results))
    else:
        write_predictions(results, output_path)
    return output_path


def _select_format(output_path: Path, requested_format: ExportFormat | None) -> ExportFormat:
    """Return the format to write, which is never one that the extension contradicts."""
    extension = output_path.suffix.lower()
    if implied_format := _FORMATS_BY_EXTENSION.get(extension):
        if requested_format not in (None, implied_format):
            raise InputError(
                f"{output_path}: the extension {extension} implies the format {implied_format}, "
                f"not {requested_format}: change one of them"
            )
        return implied_format
    # A path without an extension, such as /dev/stdout, implies nothing.
    if extension in _BINARY_EXTENSIONS or (extension and requested_format is None):
        raise InputError(
            f"{output_path}: cannot export a {extension} file: use .csv for one row per decision, "
            "which spreadsheets open, or .jsonl for the jev-benchmark format"
        )
    return requested_format or "csv"


def _validate_output_path(output_path: Path, source: Source) -> None:
    if output_path.is_dir():
        raise InputError(f"{output_path} is a directory: pass the path of the output file")
    if _is_run_file(output_path) or (output_path.exists() and output_path.samefile(source.path)):
        raise InputError(
            f"{output_path} contains results or labels that would be lost: choose another file"
        )


def _is_run_file(path: Path) -> bool:
    """Return whether `path` is the manifest, the journal or a label file of a run directory."""
    target = path.resolve()
    if not (target.parent / MANIFEST_FILENAME).exists():
        return False
    filename = target.name.lower()
    is_review_file = filename.startswith(("review", "audit")) and target.exists()
    return is_review_file or filename in _RESERVED_FILENAMES
