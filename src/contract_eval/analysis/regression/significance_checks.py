"""The gate's checks that rest on a significance test. Each returns None if it does not apply."""

from contract_eval.analysis.formatting import format_count, format_percent
from contract_eval.analysis.regression.results import ChangedDecision, ModelDifferences
from contract_eval.analysis.regression.rules import (
    MAX_PASSING_DROP,
    TOLERANCE,
    CheckContext,
    CheckOutcome,
)

# When the repeats show no noise, changes that occur only in unrepeated requests are attributed to
# rare noise unless the probability that they all missed the repeated requests is at most this. A
# false alarm also needs repeats free of noise, so its probability is lower still.
_MAX_RARE_NOISE_PROBABILITY = 0.1
_NO_EVIDENCE_P_VALUE = 0.5  # at or above this, the observed change is not even adverse


def check_broken_decisions(context: CheckContext) -> CheckOutcome | None:
    """Fail if too many decisions are correct in every old reply and in no new one."""
    if not (context.uses_default_tests and context.has_gold):
        return None
    differences = context.differences
    regression_count = differences.count("regressed")
    summary = f"{format_count(regression_count, 'decision')} regressed"
    if regression_count and _is_offset_by_corrections(differences):
        return CheckOutcome("passed", f"{summary}; by the costs given, others make up for it")
    if explanation := _explain_noiseless_regressions(differences):
        return CheckOutcome("failed", f"{summary}; {explanation}")
    p_value = differences.degradation_tests.broken
    p_text = _format_p_value(p_value)
    summary += f", with {differences.count('corrected'):,} corrected"
    if p_value <= context.alpha:
        return CheckOutcome("failed", f"{summary}; more broke for good than by chance ({p_text})")
    if not regression_count:
        return CheckOutcome("passed", summary)
    has_large_drop = differences.drops.accuracy > MAX_PASSING_DROP + TOLERANCE
    if has_large_drop and regression_count > differences.count("corrected"):
        return CheckOutcome("inconclusive", f"{summary}; this test lacks power ({p_text})")
    return CheckOutcome("passed", f"{summary}; no significant excess of regressions ({p_text})")


def check_accuracy(context: CheckContext) -> CheckOutcome | None:
    """Test for a decrease in accuracy, unless errors have costs."""
    differences = context.differences
    if not context.uses_default_tests or not context.has_gold or differences.has_costs:
        return None
    drop = differences.drops.accuracy
    return _apply_threshold(
        context,
        differences.degradation_tests.accuracy,
        failure_reason="it fell",
        large_drop=_describe_large_drop("it", drop),
    )


def check_loss(context: CheckContext) -> CheckOutcome | None:
    """Test for an increase in loss. Accuracy may fall by any amount if the loss does not rise."""
    differences = context.differences
    if not (context.uses_default_tests and context.has_gold and differences.has_costs):
        return None
    loss_increase = differences.drops.weighted_accuracy
    large_drop = None
    if loss_increase > MAX_PASSING_DROP + TOLERANCE:
        large_drop = f"it rose by {format_percent(loss_increase)} of the maximum loss"
    elif loss_increase > TOLERANCE:
        large_drop = _describe_large_drop("it rose and accuracy", differences.drops.accuracy)
    return _apply_threshold(
        context,
        differences.degradation_tests.accuracy,
        failure_reason="it rose",
        large_drop=large_drop,
    )


def check_questions(context: CheckContext) -> CheckOutcome | None:
    """After an edit of the checklist, fail if any question is significantly less accurate."""
    differences = context.differences
    if not (context.uses_default_tests and differences.edits and differences.questions):
        return None
    worse_count = sum(question.direction == "worse" for question in differences.questions)
    if not worse_count:
        return CheckOutcome("passed", "none is significantly less accurate")
    reason = f"accuracy fell significantly on {format_count(worse_count, 'question')}"
    if _is_offset_by_corrections(differences):
        return CheckOutcome("passed", f"{reason}; by the costs given, the loss did not rise")
    return CheckOutcome("failed", reason)


def check_validity(context: CheckContext) -> CheckOutcome:
    """Test for a decrease in the share of valid replies."""
    return _apply_threshold(
        context,
        context.differences.degradation_tests.validity,
        failure_reason="more replies are invalid",
        large_drop=_describe_large_drop("it", context.differences.drops.validity),
    )


def check_repeat_disagreement(context: CheckContext) -> CheckOutcome | None:
    """Test for an increase in disagreement between repeats."""
    has_repeats = context.differences.sent_once < 1
    if not (context.uses_default_tests and has_repeats):
        return None
    p_value = context.differences.degradation_tests.repeat_agreement
    return _apply_threshold(context, p_value, failure_reason="repeats disagree more")


def check_unlabelled_changes(context: CheckContext) -> CheckOutcome | None:
    """Test whether decisions without a gold label changed beyond repeat noise.

    Such a change may be for the better, so it never fails. It passes if representative labels
    estimate a gain and rule out a large drop, and is otherwise inconclusive.
    """
    differences = context.differences
    p_value = differences.degradation_tests.moved
    moved_changes = [change for change in differences.changes if change.gold is None]
    has_nothing_to_report = context.has_gold and not moved_changes and p_value >= 1
    if not context.uses_default_tests or has_nothing_to_report:
        return None
    moved = f"{format_count(len(moved_changes), 'decision')} with no gold label moved"
    evidence = _explain_noiseless_changes(differences, moved_changes)
    if p_value <= context.alpha:
        evidence = f"the replies differ beyond noise ({_format_p_value(p_value)})"
    if not (evidence or moved_changes):
        return CheckOutcome("passed", "no decision moved beyond noise")
    if not evidence:
        return CheckOutcome("passed", f"{moved}; not significant ({_format_p_value(p_value)})")
    label_count = format_count(
        differences.labels_needed, "more label" if context.has_gold else "label"
    )
    if _is_gain_estimated(differences):
        reason = f"{moved}, but the other labels estimate a gain and rule out a drop of 5 points"
        return CheckOutcome("passed", f"{reason}; {label_count} would judge each one")
    remedy = f"judging them needs {label_count}" if moved_changes else "judging that needs labels"
    return CheckOutcome(
        "inconclusive", f"{moved}, and {evidence}: {remedy}, from `review` or --labels"
    )


def _is_gain_estimated(differences: ModelDifferences) -> bool:
    """Return whether representative labels estimate a gain, and rule out `MAX_PASSING_DROP`."""
    change = differences.accuracy_change
    if not differences.has_representative_labels or change.value is None or change.low is None:
        return False
    return change.value > TOLERANCE and change.low >= -MAX_PASSING_DROP


def _apply_threshold(
    context: CheckContext, p_value: float, *, failure_reason: str, large_drop: str | None = None
) -> CheckOutcome:
    """Fail if `p_value` is significant, and otherwise pass unless there is a `large_drop`."""
    p_text = _format_p_value(p_value)
    if p_value <= context.alpha:
        return CheckOutcome("failed", f"{large_drop or failure_reason} ({p_text})")
    if large_drop:
        reason = f"{large_drop}, and the test lacks power ({p_text}): add contracts or repeats"
        return CheckOutcome("inconclusive", reason)
    if p_value >= _NO_EVIDENCE_P_VALUE:
        return CheckOutcome("passed", "no sign of harm")
    return CheckOutcome("passed", f"not significantly worse ({p_text})")


def _describe_large_drop(subject: str, drop: float) -> str | None:
    """Describe the `drop` of `subject`, or return None if it is at most `MAX_PASSING_DROP`."""
    if drop <= MAX_PASSING_DROP + TOLERANCE:
        return None
    return f"{subject} fell by {100 * drop:.1f} points"


def _format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _is_offset_by_corrections(differences: ModelDifferences) -> bool:
    """Return whether errors have costs, and the total loss did not rise."""
    # The p-value is exactly 1 unless the loss rose.
    return differences.has_costs and differences.degradation_tests.accuracy == 1


def _explain_noiseless_regressions(differences: ModelDifferences) -> str | None:
    """Return why the regressions fail without a test, or None if they do not."""
    # Without repeats, corrections are the only sign of noise. An unlabelled change may be one.
    may_have_corrections = differences.count("corrected") or differences.labels_needed
    if differences.movement is None and may_have_corrections:
        return None
    regressions = [change for change in differences.changes if change.kind == "regressed"]
    return _explain_noiseless_changes(differences, regressions)


def _explain_noiseless_changes(
    differences: ModelDifferences, changes: list[ChangedDecision]
) -> str | None:
    """Return why `changes` count without a test, if neither model shows repeat noise."""
    if not changes or differences.old.noise or differences.new.noise:
        return None
    if differences.movement is None:
        return "with one repeat, noise is unmeasured"
    has_repeated_change = any(change.replies > 2 for change in changes)
    rare_noise_probability = differences.sent_once ** len(differences.changes)
    if has_repeated_change or rare_noise_probability <= _MAX_RARE_NOISE_PROBABILITY:
        return "the repeats show no noise that could account for it"
    return None
