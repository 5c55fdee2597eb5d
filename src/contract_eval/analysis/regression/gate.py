"""The regression gate: a table of named checks, applied to the differences between two models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from contract_eval.analysis.regression import limit_checks, significance_checks
from contract_eval.analysis.regression.differences import measure_differences
from contract_eval.analysis.regression.model_pairs import ComparedModel
from contract_eval.analysis.regression.results import GateCheck, PairResult
from contract_eval.analysis.regression.rules import ALPHA, CheckContext, CheckOutcome, GateRules


class _CheckDefinition(NamedTuple):
    """A named check. `evaluate` returns None if the check does not apply."""

    name: str
    evaluate: Callable[[CheckContext], CheckOutcome | None]


# The checks, in the order in which they are reported. See docs/reference/gate.md.
_COMPLETENESS_CHECKS: tuple[_CheckDefinition, ...] = (
    _CheckDefinition("complete", limit_checks.check_old_completeness),
    _CheckDefinition("complete", limit_checks.check_new_completeness),
    _CheckDefinition("compared", limit_checks.check_left_out),
    _CheckDefinition("fresh", limit_checks.check_fresh_replies),
)
# These need at least one new reply that is not reused.
_COMPARISON_CHECKS: tuple[_CheckDefinition, ...] = (
    _CheckDefinition("decisions", significance_checks.check_broken_decisions),
    _CheckDefinition("accuracy", significance_checks.check_accuracy),
    _CheckDefinition("loss", significance_checks.check_loss),
    _CheckDefinition("questions", significance_checks.check_questions),
    _CheckDefinition("validity", significance_checks.check_validity),
    _CheckDefinition("steadiness", significance_checks.check_repeat_disagreement),
    _CheckDefinition("unlabelled", significance_checks.check_unlabelled_changes),
)
# These need at least one decision that both models answered.
_LIMIT_CHECKS: tuple[_CheckDefinition, ...] = (
    _CheckDefinition("regressions", limit_checks.check_regression_limit),
    _CheckDefinition("accuracy", limit_checks.check_accuracy_limit),
    _CheckDefinition("cost", limit_checks.check_cost_limit),
    _CheckDefinition("latency", limit_checks.check_latency_limit),
)


def run_gate(
    model_pairs: Sequence[tuple[ComparedModel, ComparedModel]], rules: GateRules
) -> list[PairResult]:
    """Measure each of the (old, new) `model_pairs`, and apply every check that `rules` select.

    Raises:
        InputError: The models of a pair use different label sets, or share no decision.
    """
    alpha = ALPHA / len(model_pairs)  # Bonferroni correction
    measurements = [measure_differences(old, new, alpha) for old, new in model_pairs]
    has_fresh_pair = any(differences.fresh_decision_count for differences in measurements)
    return [
        _evaluate_pair(CheckContext(rules, differences, alpha, has_fresh_pair))
        for differences in measurements
    ]


def _evaluate_pair(context: CheckContext) -> PairResult:
    differences = context.differences
    definitions = _COMPLETENESS_CHECKS
    if differences.fresh_decision_count:
        definitions += _COMPARISON_CHECKS
    if differences.decisions:
        definitions += _LIMIT_CHECKS
    checks = [
        GateCheck(name=definition.name, verdict=outcome.verdict, reason=outcome.reason)
        for definition in definitions
        if (outcome := definition.evaluate(context)) is not None
    ]
    return PairResult(**msgspec.structs.asdict(differences), checks=checks)
