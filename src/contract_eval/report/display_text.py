"""Display names shared by pages, figures and tables, and escaping of untrusted text."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime

from contract_eval.analysis.formatting import format_model_name
from contract_eval.analysis.results import AnalysisResults, DataSummary, ModelResult

# Keyed by the field names of `States`, in display order.
ANCHOR_STATE_NAMES = {
    "all_correct": "All correct",
    "stable_unlabelled": "Unchanged, no gold",
    "changed": "Changed",
    "stable_wrong": "Stable wrong",
    "invalid": "Invalid",
    "pending": "Pending",
}
INCOMPLETE_RUN_WARNING = "Incomplete run: some trials are pending."

# Unicode general categories: control, format, surrogate, line separator, paragraph separator.
_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# The zero-width non-joiner and joiner, which Persian, Indic scripts and emoji need.
_JOINERS = "\u200c\u200d"
# The soft hyphen, zero-width space, directional marks, word joiner and byte order mark.
_LAYOUT_HINT_PATTERN = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def escape_control_characters(text: str) -> str:
    """Replace each control character of `text` with its Python escape sequence.

    Untrusted text then cannot reorder a line, break a document or send a command to a terminal.
    """
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if unicodedata.category(character) in _CONTROL_CATEGORIES and character not in _JOINERS:
        return ascii(character)[1:-1]
    return character


def format_display_text(text: str) -> str:
    """Return the prose `text`, such as a question, as one line with control characters escaped.

    Line breaks and tabs become spaces, and invisible layout hints such as soft hyphens are dropped.
    """
    if text.isprintable():
        return text
    return escape_control_characters(" ".join(_LAYOUT_HINT_PATTERN.sub("", text).split()))


def format_question(hypothesis_id: str, data: DataSummary) -> str:
    """Return `hypothesis_id`, followed by its text in `data` unless that is empty or the same."""
    text = data.hypotheses.get(hypothesis_id, "")
    has_text = text not in ("", hypothesis_id)
    return format_display_text(f"{hypothesis_id}: {text}" if has_text else hypothesis_id)


def format_label(label: str) -> str:
    """Format `label` for a heading: in quotation marks, with spaces for underscores."""
    return f"“{label.replace('_', ' ')}”"


def format_step_name(step: str) -> str:
    """Format the key of a `step` between two conditions, such as "A-B", as "A→B"."""
    return step.replace("-", "→")


def format_timestamp(timestamp: float) -> str:
    """Format the Unix `timestamp` as a UTC date and time, to the minute."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def get_display_names(results: AnalysisResults) -> dict[str, str]:
    """Map each model name in `results` to its escaped name, which marks a simulated model."""
    return {
        name: escape_control_characters(format_model_name(name, model.simulated))
        for name, model in results.models.items()
    }


def select_by_model[T](
    results: AnalysisResults, select: Callable[[ModelResult], T | None]
) -> dict[str, T]:
    """Map each display name in `results` to `select(model)`, omitting None and empty values."""
    return {
        display_name: selection
        for name, display_name in get_display_names(results).items()
        if (selection := select(results.models[name]))
    }


def list_design_names(results: AnalysisResults) -> list[str]:
    """Return the designs that any model in `results` ran, in order of first appearance."""
    names = (design for model in results.models.values() for design in model.designs)
    return list(dict.fromkeys(names))
