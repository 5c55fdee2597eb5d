"""Parsing of user-supplied hypothesis weights and miss costs."""

import re
from collections.abc import Iterable, Mapping, Sequence

from contract_eval.data.name_matching import NameResolver, NumberCell, quote_value
from contract_eval.data.validation import validate_cost
from contract_eval.errors import InputError

_DECIMAL_NUMBER = re.compile(r"\d*[.,]?\d+(e[+-]?\d{1,2})?", re.IGNORECASE)
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")  # 1,500 is either 1500 or 1.5
_AMBIGUOUS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def parse_cost(cell: str, subject: str, column: Sequence[str]) -> float:
    """Parse a table cell as a weight or a miss cost.

    Args:
        cell: A non-negative number with a decimal point or a decimal comma. Empty means 1.
        subject: The cell's location and name, which start the error message.
        column: Every cell of its column, which shows what the decimal separator is.

    Raises:
        InputError: `cell` is not such a number, or may have a thousands separator.
    """
    if not cell:
        return 1.0
    if not _DECIMAL_NUMBER.fullmatch(cell) or _AMBIGUOUS_COMMA.fullmatch(cell):
        raise InputError(
            f"{subject} is {quote_value(cell)}: expected a plain number, such as 0.5 or 1000"
        )
    if _has_thousands_point(cell, column):
        raise InputError(
            f"{subject} is {quote_value(cell)}, which is ambiguous in this column: write "
            f"{cell.replace('.', '')}, or {cell}0 if the point is a decimal point"
        )
    return float(cell.replace(",", "."))


def _has_thousands_point(cell: str, column: Sequence[str]) -> bool:
    """Return whether the other cells of `column` suggest that `1.500` in `cell` means 1500."""
    if isinstance(cell, NumberCell) or not _AMBIGUOUS_POINT.fullmatch(cell):
        return False
    if any("," in other for other in column):
        return True
    if any("." in other and not _AMBIGUOUS_POINT.fullmatch(other) for other in column):
        return False
    # A program that pads decimals with zeros does so in every cell.
    return cell.endswith("0") and any(other.isdecimal() for other in column)


def resolve_miss_costs(miss_costs: Mapping[str, float], labels: Iterable[str]) -> dict[str, float]:
    """Return `miss_costs` with each key replaced by the item of `labels` that it matches.

    Raises:
        InputError: `miss_costs` is not a mapping, a key matches no label or several, or a cost is
            not a finite number of at least 0.
    """
    if not isinstance(miss_costs, Mapping):
        raise InputError(
            f"miss_costs is of type {type(miss_costs).__name__}: "
            "expected a mapping of label to number"
        )
    resolver = NameResolver("label", labels)
    cost_by_label = {}
    for name, cost in miss_costs.items():
        label = resolver.resolve(str(name), "the miss costs")
        cost_by_label[label] = validate_cost(cost, f"the miss cost of {name!r}")
    return cost_by_label
