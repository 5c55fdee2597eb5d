"""The sentences and table rows that every output format of a gate result shares."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from contract_eval.analysis.formatting import (
    describe_overridden_labels,
    format_count,
    format_list,
    format_model_name,
    format_percent,
    format_seconds,
    format_usd,
)
from contract_eval.analysis.regression.results import (
    ChangedDecision,
    LabelCounts,
    PairResult,
    SideSummary,
)
from contract_eval.report.cells import NumberFormatter, format_optional, format_p_value
from contract_eval.report.display_text import format_display_text

# Makes untrusted text, such as a model name, safe in one output format.
TextEscaper = Callable[[str], str]

_MAX_LISTED_HYPOTHESES = 20
_SPLIT_DESCRIPTIONS = {
    "dev": "The held-out contracts are hidden; --split holdout compares them.",
    "holdout": "Only the held-out contracts are compared.",
    "all": "The held-out contracts are included.",
}


class GateMetricRow(NamedTuple):
    """One metric, formatted for the old and the new model."""

    name: str
    old: str
    new: str


class ChangeRow(NamedTuple):
    """One changed decision as unescaped text. The field names are the column headings."""

    change: str
    contract: str
    hypothesis: str
    gold: str
    old: str
    new: str
    conditions: str
    question: str


def describe_side(side: SideSummary, escape: TextEscaper) -> str:
    """Return the model name and source of `side`, each passed through `escape`."""
    return f"{format_model_name(escape(side.model), side.simulated)} in {escape(side.source)}"


def build_gate_metric_rows(pair: PairResult) -> list[GateMetricRow]:
    """Return the accuracy, validity, loss, cost, latency and noise of both models of `pair`."""
    old = pair.old
    new = pair.new
    rows = [
        _format_metric("Accuracy", old.accuracy, new.accuracy, format_percent),
        _format_metric("Valid replies", old.validity, new.validity, format_percent),
    ]
    if pair.has_costs:
        rows.append(_format_metric("Loss per contract", old.loss, new.loss, "{:,.2f}".format))
    rows += [
        _format_metric("Cost per request (USD)", old.cost, new.cost, format_usd),
        _format_metric("Median latency (s)", old.latency, new.latency, format_seconds),
    ]
    if old.noise is not None or new.noise is not None:
        rows.append(_format_metric("Repeat disagreement", old.noise, new.noise, _format_small_rate))
    return rows


def _format_metric(
    name: str, old_value: float | None, new_value: float | None, formatter: NumberFormatter
) -> GateMetricRow:
    return GateMetricRow(
        name, old=format_optional(old_value, formatter), new=format_optional(new_value, formatter)
    )


def _format_small_rate(rate: float) -> str:
    """Format `rate` as a percentage that never rounds a positive rate to "0.0%"."""
    return "<0.1%" if 0 < rate < 0.0005 else format_percent(rate)


def build_change_row(change: ChangedDecision) -> ChangeRow:
    """Return the table row of `change`."""
    return ChangeRow(
        change=change.kind,
        contract=change.contract,
        hypothesis=change.hypothesis,
        gold=change.gold or "",
        old=_format_label_counts(change.old),
        new=_format_label_counts(change.new),
        conditions=", ".join(change.conditions),
        question=format_display_text(change.question),
    )


def _format_label_counts(label_counts: LabelCounts) -> str:
    return ", ".join(
        f"{label or 'invalid reply'} ({count})" for label, count in label_counts.items()
    )


def iter_gate_notes(pair: PairResult, escape: TextEscaper) -> Iterator[str]:
    """Yield the sentences that explain `pair`, with hypothesis ids passed through `escape`."""
    yield (
        f"Of {format_count(pair.decisions, 'shared decision')}, "
        f"{pair.count('regressed'):,} regressed, {pair.count('corrected'):,} corrected, "
        f"{pair.count('moved'):,} moved."
    )
    if pair.dropped:
        yield f"Hypotheses not compared: {format_hypothesis_ids(pair.dropped, escape)}."
    if pair.reused_count:
        yield (
            f"{format_count(pair.reused_count, 'new reply is', 'new replies are')} reused from the "
            "old run's, and left out of every test and of the noise."
        )
    if not pair.fresh_decision_count:
        return
    if pair.new.accuracy is not None:
        yield _describe_minimum_detectable_effect(pair)
    yield from _iter_noise_notes(pair)


def iter_scope_notes(pair: PairResult) -> Iterator[str]:
    """Yield the sentences that say which contracts and gold labels the figures of `pair` use."""
    if pair.split:
        yield _SPLIT_DESCRIPTIONS[pair.split]
    if pair.overridden_label_count:
        yield describe_overridden_labels(pair.overridden_label_count)
    if pair.sampled_label_count:
        labels = format_count(pair.sampled_label_count, "sampled label")
        yield f"Accuracy is estimated from {labels}, weighted as in the report."
        if not pair.has_representative_labels:
            yield "They skip too many decisions to be a random sample of all."
    if pair.is_audit_corrected:
        yield (
            "Overall accuracy and loss are corrected for the audit, as in the report. The "
            "questions, tests and changed decisions use the original gold labels."
        )
    if pair.partly_labelled:
        yield "Only some decisions have gold labels, and accuracy describes those rows alone."


def format_hypothesis_ids(hypothesis_ids: Sequence[str], escape: TextEscaper) -> str:
    """Join the first of `hypothesis_ids`, passed through `escape`, and count the rest."""
    names = list(map(escape, hypothesis_ids[:_MAX_LISTED_HYPOTHESES]))
    if omitted_count := len(hypothesis_ids) - len(names):
        names.append(f"{omitted_count:,} more")
    return format_list(names)


def _describe_minimum_detectable_effect(pair: PairResult) -> str:
    """Describe the smallest degradation that the gate detects with 80% power."""
    has_noise = bool(pair.old.noise or pair.new.noise)
    if pair.sent_once == 0 and not has_noise:
        return "The repeats show no noise, so the smallest harm that fails is one decision."

    effects = []
    min_drop = pair.degradation_tests.smallest_drop
    if min_drop and pair.has_costs:
        effects.append(f"a further loss of {format_percent(min_drop)} of the maximum")
    elif min_drop:
        effects.append(f"a fall in accuracy of {100 * min_drop:.1f} points")
    if min_broken_count := pair.degradation_tests.min_detectable_broken:
        decisions = format_count(min_broken_count, "decision")
        effects.append(f"{decisions} broken for good in a stable hypothesis")
    if not effects:
        return "With so few replies, no harm could be told from noise: add contracts or repeats."
    return f"The minimum detectable effect, at 80% power, is {format_list(effects, 'or')}."


def _iter_noise_notes(pair: PairResult) -> Iterator[str]:
    """Yield the sentences that compare the old-to-new disagreement with repeat noise."""
    if pair.difference is not None:
        difference = _format_small_rate(pair.difference)
        yield f"Between an old and a new reply, {difference} of labels differ."
    permutation_test = pair.movement
    if permutation_test is None:
        yield "With one repeat, noise is unmeasured: run both with three or more."
        return
    yield (
        f"On the repeated requests {_format_small_rate(permutation_test.statistic)} differ, where "
        f"noise (disagreement between repeats) would give "
        f"{_format_small_rate(permutation_test.expected)} (p {format_p_value(permutation_test.p)}; "
        f"the least possible here is {format_p_value(permutation_test.smallest_p)})."
    )
    if pair.unrepeated:
        yield (
            f"Noise is unmeasured for {format_count(pair.unrepeated, 'decision')} asked only once: "
            "run both with three repeats to cover them."
        )
    # More than two replies means that at least one side repeated the request.
    unanimous_changes = [
        change
        for change in pair.changes
        if change.counts_against and change.unanimous and change.replies > 2
    ]
    if unanimous_changes and pair.passed:
        yield (
            f"Yet {format_count(len(unanimous_changes), 'decision')} changed in every reply under "
            "some condition: more repeats would show whether that is chance."
        )
