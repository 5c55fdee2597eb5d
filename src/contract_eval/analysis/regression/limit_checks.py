"""The gate's checks of completeness and of fixed limits. Each returns None if it does not apply."""

import math
from collections.abc import Collection

from contract_eval.analysis.formatting import format_count, format_percent
from contract_eval.analysis.regression.rules import TOLERANCE, CheckContext, CheckOutcome

_DEFAULT_MAX_LEFT_OUT = 0.05  # of the decisions that the old model answered


def check_old_completeness(context: CheckContext) -> CheckOutcome | None:
    """Report pending trials of the old run as inconclusive: they are no fault of the new run."""
    if not (pending_count := context.differences.old.pending):
        return None
    return CheckOutcome("inconclusive", _describe_pending_trials("old", pending_count))


def check_new_completeness(context: CheckContext) -> CheckOutcome | None:
    """Fail if the new run has pending trials."""
    if not (pending_count := context.differences.new.pending):
        return None
    return CheckOutcome("failed", _describe_pending_trials("new", pending_count))


def check_left_out(context: CheckContext) -> CheckOutcome | None:
    """Limit the decisions that the old model answered and that could not be compared.

    The verdict is inconclusive if gold labels for the rewritten questions would meet the limit.
    """
    differences = context.differences
    if not differences.left_out:
        return None
    old_count = differences.left_out + differences.decisions

    def is_within_limit(left_out_count: int, dropped_ids: Collection[str]) -> bool:
        share = left_out_count / old_count
        if context.rules.max_left_out is None:
            return share <= _DEFAULT_MAX_LEFT_OUT and not dropped_ids
        return share <= context.rules.max_left_out + TOLERANCE

    unmatched_count = sum(differences.unmatched.values())
    other_count = differences.left_out - unmatched_count
    other_dropped_ids = set(differences.dropped).difference(differences.unmatched)
    causes = []
    if other_count:
        causes.append("not answered in the new run, or the contract changed")
    if other_dropped_ids:
        dropped = format_count(len(other_dropped_ids), "whole hypothesis", "whole hypotheses")
        causes.append(f"among them {dropped}")
    if unmatched_count:
        causes.append(
            f"the wording or options of {format_count(len(differences.unmatched), 'question')} "
            f"changed, with no gold label on both sides: label up to {unmatched_count:,} in each "
            "run, or run with --keep-labels ID if the meaning is the same"
        )
    reason = (
        f"{format_count(differences.left_out, 'old decision')} "
        f"({format_percent(differences.left_out / old_count)}) not compared: {'; '.join(causes)}"
    )
    if is_within_limit(differences.left_out, differences.dropped):
        return CheckOutcome("passed", reason)
    if is_within_limit(other_count, other_dropped_ids):
        return CheckOutcome("inconclusive", reason)
    return CheckOutcome("failed", reason)


def check_fresh_replies(context: CheckContext) -> CheckOutcome | None:
    """Report a pair whose new replies are all reused. If every pair is such, nothing is shown."""
    differences = context.differences
    if not differences.reused_count or differences.fresh_decision_count:
        return None
    reason = "every new reply is a reused old one, so nothing was tested"
    if context.has_fresh_pair:
        return CheckOutcome("passed", f"the requests are unchanged and {reason}")
    return CheckOutcome("inconclusive", f"{reason}: run without --from to check for drift")


def check_regression_limit(context: CheckContext) -> CheckOutcome | None:
    """Apply `max_regressions`."""
    limit = context.rules.max_regressions
    if limit is None:
        return None
    regression_count = context.differences.count("regressed")
    adverse_count = len(context.adverse_changes)
    reason = f"{format_count(regression_count, 'decision')} regressed"
    if unlabelled_count := adverse_count - regression_count:
        reason += f" and {unlabelled_count:,} unlabelled moved"
    return CheckOutcome.from_limit(adverse_count <= limit, f"{reason}; the limit is {limit}")


def check_accuracy_limit(context: CheckContext) -> CheckOutcome | None:
    """Apply `max_accuracy_drop`."""
    limit = context.rules.max_accuracy_drop
    if limit is None:
        return None
    old_accuracy = context.differences.old.accuracy
    new_accuracy = context.differences.new.accuracy
    if old_accuracy is None or new_accuracy is None:
        return CheckOutcome("failed", "unknown without gold labels, so the limit cannot be met")
    change_in_points = 100 * (new_accuracy - old_accuracy)
    reason = f"{change_in_points:+.2f} points; the limit is a drop of {100 * limit:g}"
    return CheckOutcome.from_limit(old_accuracy - new_accuracy <= limit + TOLERANCE, reason)


def check_cost_limit(context: CheckContext) -> CheckOutcome | None:
    """Apply `max_cost_ratio`."""
    old, new = context.differences.old, context.differences.new
    return _check_ratio(old.cost, new.cost, context.rules.max_cost_ratio)


def check_latency_limit(context: CheckContext) -> CheckOutcome | None:
    """Apply `max_latency_ratio`."""
    old, new = context.differences.old, context.differences.new
    return _check_ratio(old.latency, new.latency, context.rules.max_latency_ratio)


def _describe_pending_trials(side_name: str, pending_count: int) -> str:
    return f"the {side_name} run is incomplete, with {pending_count:,} pending: resume it"


def _check_ratio(
    old_value: float | None, new_value: float | None, limit: float | None
) -> CheckOutcome | None:
    if limit is None:
        return None
    if old_value is None or new_value is None:
        side_name = "old" if old_value is None else "new"
        reason = f"unknown for the {side_name} model, so the limit cannot be met"
        return CheckOutcome("failed", reason)
    if old_value:
        ratio = new_value / old_value
    elif new_value:
        ratio = math.inf
    else:
        ratio = 1.0
    reason = f"{ratio:.3f} times the old; the limit is {limit:g}"
    return CheckOutcome.from_limit(ratio <= limit + TOLERANCE, reason)
