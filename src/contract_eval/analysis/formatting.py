"""Number and list formatting shared by findings, notes and tables."""

from collections.abc import Sequence
from decimal import Decimal

_NANOSECOND_DIGITS = 9


def format_percent(rate: float) -> str:
    """Format a `rate` between 0 and 1 as a percentage with one decimal."""
    return f"{100 * rate:.1f}%"


def format_decimal(value: float, digit_count: int = 12) -> str:
    """Format `value` with up to `digit_count` significant digits, and never with an exponent."""
    return f"{Decimal(f'{value:.{digit_count}g}'):,f}"


def format_usd(amount: float) -> str:
    """Format an `amount` in USD, without a currency sign. A nonzero amount never rounds to 0."""
    if 0 < abs(amount) < 1e-5:
        return format_decimal(amount, 3)
    if abs(amount) >= 10:
        return f"{amount:,.2f}"
    return f"{amount:.6f}"


def format_seconds(duration: float) -> str:
    """Format a `duration` in seconds, without a unit. A nanosecond does not round to 0."""
    duration = round(duration, _NANOSECOND_DIGITS)
    if 0 < abs(duration) < 0.001:
        return format_decimal(duration, 1)
    if 0 < abs(duration) < 0.1:
        return f"{duration:.3f}"
    return f"{duration:.2f}"


def format_rate(rate: float) -> str:
    """Format a `rate` in events per second, without a unit."""
    return f"{rate:,.1f}" if rate >= 1 else format_decimal(rate, 2)


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` followed by `noun`, or by its `plural` (by default `noun` + "s")."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_list(names: Sequence[str], conjunction: str = "and") -> str:
    """Join `names` with commas and a final `conjunction`, as in "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def format_ids(ids: Sequence[str], max_count: int) -> str:
    """Quote and join the first `max_count` of `ids`, followed by the count of the rest."""
    names = [repr(id_) for id_ in ids[:max_count]]
    if len(ids) > max_count:
        names.append(f"{len(ids) - max_count:,} more")
    return format_list(names)


def format_model_name(name: str, simulated: bool) -> str:
    """Return the model's `name`, with the suffix "(simulated)" if it is `simulated`."""
    return f"{name} (simulated)" if simulated else name


def describe_overridden_labels(label_count: int) -> str:
    """Return the sentence with which every output reports `label_count` overridden gold labels."""
    verb = "was" if label_count == 1 else "were"
    return f"{format_count(label_count, 'gold label')} {verb} overridden by --labels."
