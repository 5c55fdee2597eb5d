"""Formatting of numbers and estimates as table cells."""

from collections.abc import Callable
from typing import NamedTuple

from contract_eval.analysis.formatting import format_seconds, format_usd
from contract_eval.analysis.results import Cost, Estimate, LowerBound

NumberFormatter = Callable[[float], str]

_UNKNOWN_TEXT = "n/a"
_UNKNOWN_BOUND_TEXT = "?"


class ReportCell(NamedTuple):
    """One formatted table cell.

    Attributes:
        text: The formatted value.
        sort_value: The number that the HTML page sorts the cell by, or None if there is none.
        interval: The formatted confidence interval, or another annotation of the value.
        interval_method: The name of the method that computed the interval.
    """

    text: str
    sort_value: float | None = None
    interval: str = ""
    interval_method: str = ""


class NumberFormat(NamedTuple):
    """The display format of one kind of number.

    Attributes:
        format_digits: Formats a value or an interval bound, without a unit.
        prefix: Text before a value. Interval bounds have no prefix or suffix.
        suffix: Text after a value.
        show_plus_sign: Whether a positive value starts with "+".
    """

    format_digits: NumberFormatter
    prefix: str = ""
    suffix: str = ""
    show_plus_sign: bool = False


def make_percentage_formatter(decimal_count: int) -> NumberFormatter:
    """Return a formatter that multiplies a rate by 100 and shows `decimal_count` decimals."""
    return lambda rate: f"{100 * rate:.{decimal_count}f}"


COUNT = NumberFormat("{:,.0f}".format)
PERCENT = NumberFormat(make_percentage_formatter(1), suffix="%")
PERCENTAGE_POINTS = NumberFormat(make_percentage_formatter(1), show_plus_sign=True)
SCORE = NumberFormat("{:.3f}".format)
LOSS = NumberFormat("{:,.2f}".format)
USD = NumberFormat(format_usd, prefix="$")
SECONDS = NumberFormat(format_seconds, suffix=" s")
RATIO = NumberFormat("{:,.2f}".format, suffix="×")

UNKNOWN_CELL = ReportCell(_UNKNOWN_TEXT)


def format_optional(value: float | None, formatter: NumberFormatter) -> str:
    """Format `value` with `formatter`, or return "n/a" if it is None."""
    return _UNKNOWN_TEXT if value is None else formatter(value)


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` with three decimals, or as "<0.001"."""
    if p_value is not None and p_value < 0.001:
        return "<0.001"
    return format_optional(p_value, "{:.3f}".format)


def make_p_value_cell(p_value: float | None) -> ReportCell:
    """Return a cell that shows `p_value` and sorts by it."""
    return ReportCell(format_p_value(p_value), sort_value=p_value)


def make_number_cell(
    value: float | None, number_format: NumberFormat = COUNT, *, is_lower_bound: bool = False
) -> ReportCell:
    """Return a cell that shows `value` in `number_format`, after "≥" if `is_lower_bound`."""
    if value is None:
        return UNKNOWN_CELL
    bound_marker = "≥ " if is_lower_bound else ""
    digits = _format_digits(value, number_format)
    sign = "+" if number_format.show_plus_sign and value > 0 and digits.strip("0.") else ""
    text = f"{bound_marker}{number_format.prefix}{sign}{digits}{number_format.suffix}"
    return ReportCell(text, sort_value=value)


def make_estimate_cell(
    estimate: Estimate | None, number_format: NumberFormat = PERCENT
) -> ReportCell:
    """Return a cell that shows `estimate` in `number_format`, with its interval if it has one."""
    if estimate is None:
        return UNKNOWN_CELL
    is_lower_bound = isinstance(estimate, LowerBound)
    cell = make_number_cell(estimate.value, number_format, is_lower_bound=is_lower_bound)
    if estimate.low is None and estimate.high is None:
        return cell
    low = _format_bound(estimate.low, number_format)
    high = _format_bound(estimate.high, number_format)
    return cell._replace(interval=f"[{low}, {high}]", interval_method=estimate.method or "")


def make_fraction_cell(count: int, total: int) -> ReportCell:
    """Return a cell that shows "`count` of `total`", or an unknown cell if `total` is 0."""
    return ReportCell(f"{count:,} of {total:,}", count / total) if total else UNKNOWN_CELL


def make_cost_cell(cost: Cost) -> ReportCell:
    """Return a cell that shows `cost`, as a lower bound if any attempt's cost is unknown."""
    if cost.usd is None:
        return ReportCell("unknown")
    return make_number_cell(cost.usd, USD, is_lower_bound=cost.unknown_attempts > 0)


def _format_bound(bound: float | None, number_format: NumberFormat) -> str:
    return _UNKNOWN_BOUND_TEXT if bound is None else _format_digits(bound, number_format)


def _format_digits(value: float, number_format: NumberFormat) -> str:
    """Format `value` without a unit, and with a minus sign (U+2212) instead of a hyphen."""
    text = number_format.format_digits(value)
    if not text.startswith("-"):
        return text
    return f"−{text[1:]}" if text.strip("-0.") else text[1:]  # a rounded 0 has no sign
