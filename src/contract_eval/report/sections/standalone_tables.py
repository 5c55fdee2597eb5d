"""A study's tables for use outside the report, as in a paper."""

from contract_eval.analysis.results import AnalysisResults
from contract_eval.report.display_text import INCOMPLETE_RUN_WARNING
from contract_eval.report.document import Document, TableBlock

# The kinds of `Note` without which a table's figures would mislead.
_WARNING_NOTE_KINDS = ("overridden", "split", "audited")


def list_warnings(results: AnalysisResults) -> list[str]:
    """Return the sentences that must accompany any table or figure of `results`."""
    warnings = [] if results.complete else [INCOMPLETE_RUN_WARNING]
    return warnings + [note.text for note in results.notes if note.kind in _WARNING_NOTE_KINDS]


def list_standalone_tables(document: Document, results: AnalysisResults) -> list[TableBlock]:
    """Return the tables of `document`, each with the warnings of `results` before its caption."""
    warnings = list_warnings(results)
    return [
        table._replace(caption=" ".join([*warnings, table.caption]))
        for table in document.iter_tables()
    ]
