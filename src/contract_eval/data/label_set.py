"""Label sets: the labels that a prediction may use, with their descriptions and miss costs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.costs import parse_cost
from contract_eval.data.dataset import NLI_LABELS
from contract_eval.data.files import StrPath, expand_path
from contract_eval.data.name_matching import normalize_name, quote_value
from contract_eval.data.readers.tables import find_table, read_table
from contract_eval.data.validation import validate_label_set
from contract_eval.errors import InputError

LabelSet = Mapping[str, str] | Sequence[str] | StrPath

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_NLI_DESCRIPTIONS = {normalize_name(label): text for label, text in NLI_LABELS.items()}
# In a table with descriptions, a longer name without one may be a comment and not a label.
_MAX_UNDESCRIBED_LABEL_WORDS = 3


class ParsedLabelSet(NamedTuple):
    """A validated label set.

    Attributes:
        descriptions: Label to description, in input order.
        miss_costs: Label to miss cost. Empty unless the input has a `miss_cost` column.
        unused_columns: The non-empty columns that were ignored, each with its file name.
    """

    descriptions: dict[str, str]
    miss_costs: dict[str, float]
    unused_columns: list[str]


def get_label_set_path(label_set: LabelSet | None) -> Path | None:
    """Return the file that `label_set` names, or None if it does not name a file."""
    if isinstance(label_set, os.PathLike):
        return expand_path(label_set)
    if isinstance(label_set, str) and label_set.lower().endswith(_TABLE_SUFFIXES):
        return expand_path(label_set)
    return None


def read_label_set(label_set: LabelSet) -> ParsedLabelSet:
    """Parse and validate a label set.

    Args:
        label_set: A mapping of label to description, a sequence of labels, a comma-separated
            string, or the path of a table with a `label` column.

    Raises:
        InputError: There are fewer than two labels, a label is empty or duplicated, or the table
            is unreadable or has an invalid row.
    """
    if path := get_label_set_path(label_set):
        return _read_label_table(path)
    if isinstance(label_set, Mapping):
        descriptions = dict(label_set)
    else:
        descriptions = _parse_label_names(label_set)
    label_list = ",".join(map(str, descriptions))
    validate_label_set(descriptions, f"the label set {quote_value(label_list)}")
    return ParsedLabelSet(descriptions, miss_costs={}, unused_columns=[])


def _parse_label_names(label_set: Sequence[str] | StrPath) -> dict[str, str]:
    names = label_set.split(",") if isinstance(label_set, str) else label_set
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(
            "the label set is not a list of strings: pass one, or a dict of label to description"
        )
    descriptions: dict[str, str] = {}
    for name in names:
        _add_label(descriptions, name.strip(), description="", location="the label set")
    return _get_nli_descriptions(descriptions) or descriptions


def _read_label_table(path: Path) -> ParsedLabelSet:
    table = find_table(path, "label", "miss_cost") or read_table(path, "label", "description")
    rows = list(table.select("label", "description", "miss_cost"))
    descriptions: dict[str, str] = {}
    for location, (name, description, _) in rows:
        _add_label(descriptions, str(name), description=str(description), location=location)

    miss_costs: dict[str, float] = {}
    cost_cells = [cost for _, (_, _, cost) in rows]
    for location, (name, description, cost) in rows:
        if not description and _is_possible_comment(name, descriptions):
            raise InputError(
                f"{location}: {quote_value(name)} may be a label or a comment; "
                "add its description, or remove the row"
            )
        miss_costs[str(name)] = parse_cost(cost, f"{location}: the miss cost", cost_cells)

    if any(cost_cells) and not any(descriptions.values()):
        descriptions = _get_nli_descriptions(descriptions) or descriptions
    validate_label_set(descriptions, path)
    if table.find_column("miss_cost") is None:
        miss_costs = {}
    return ParsedLabelSet(descriptions, miss_costs, table.list_unused_columns())


def _add_label(descriptions: dict[str, str], name: str, *, description: str, location: str) -> None:
    if not name:
        raise InputError(f"{location} has a label with no name: name it, or remove it")
    if name in descriptions:
        raise InputError(f"{location} has {quote_value(name)} a second time: labels must be unique")
    descriptions[name] = description


def _get_nli_descriptions(labels: Iterable[str]) -> dict[str, str] | None:
    """Return the default descriptions of `labels`, or None unless all of them are NLI labels."""
    descriptions = {label: _NLI_DESCRIPTIONS.get(normalize_name(label), "") for label in labels}
    return descriptions if all(descriptions.values()) else None


def _is_possible_comment(name: str, descriptions: dict[str, str]) -> bool:
    """Return whether the row `name`, which has no description, may be a comment or a footer."""
    described_labels = [label for label, description in descriptions.items() if description]
    if not described_labels:
        return False
    is_footer_like = [*described_labels, name] == list(descriptions)  # last, and the only one
    return is_footer_like or len(name.split()) > _MAX_UNDESCRIBED_LABEL_WORDS
