"""The two scores that a recommendation can rank models by, and how an axis shows each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from contract_eval.analysis.formatting import format_percent
from contract_eval.report.cells import LOSS, NumberFormatter
from contract_eval.report.figures.layout import (
    compute_loss_limits,
    compute_rate_limits,
    format_decimal_tick,
    format_percent_tick,
)


class ScoreAxis(NamedTuple):
    """The title, number formats and limits of an axis."""

    label: str
    format_value: NumberFormatter
    format_tick: NumberFormatter
    compute_limits: Callable[[Sequence[float]], tuple[float, float]]


ACCURACY_AXIS = ScoreAxis("Accuracy", format_percent, format_percent_tick, compute_rate_limits)
LOSS_AXIS = ScoreAxis(
    "Loss per contract", LOSS.format_digits, format_decimal_tick, compute_loss_limits
)
