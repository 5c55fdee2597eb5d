"""Result types that are specific to the built-in designs."""

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.analysis.results.conditions import Change, ConditionResult, Transitions
from contract_eval.stats.estimate import UNKNOWN, Estimate


class Confusion(ResultStruct, frozen=True):
    """The confusion matrix of the labelled judgments.

    Attributes:
        counts: The valid judgments, as `counts[gold][answer]`.
        invalid: The invalid judgments, by gold label.
        pending: The pending judgments, by gold label.
        support: The answered judgments, valid or not, by gold label.
        false_negatives: Those of `support` that are wrong or invalid.
    """

    counts: dict[str, dict[str, int]]
    invalid: dict[str, int]
    pending: dict[str, int]
    support: dict[str, int]
    false_negatives: dict[str, int]


class Mistake(ResultStruct, frozen=True):
    """The `count` of judgments with this `gold` label and `answer` (None for an invalid reply)."""

    gold: str
    answer: str | None
    count: int


class HypothesisResult(ResultStruct, frozen=True):
    """The baseline results of one hypothesis id.

    Attributes:
        judgments: The number of planned, labelled judgments.
        scored: The number of them in the denominator of `accuracy`.
        correct: The number that are correct.
        accuracy: The share of the scored judgments that are correct.
        wrong: The number that are wrong or invalid.
        pending: The number that are pending.
        mistake: The most frequent wrong or invalid answer.
    """

    judgments: int
    scored: int
    correct: int
    accuracy: Estimate
    wrong: int
    pending: int
    mistake: Mistake | None


class QuoteResult(ResultStruct, frozen=True):
    """The quality of a model's quotes. The last three fields cover decisions with gold evidence.

    Attributes:
        given: The number of quotes.
        inexact_count: The number that are in the contract, but are cut mid-word, have an ellipsis
            or have added punctuation.
        invented_count: The number that are neither verbatim nor inexact.
        found: The share of the quotes that occur verbatim in the contract.
        inexact: `inexact_count` as a share of the quotes.
        invented: `invented_count` as a share of the quotes.
        precision: The share of the quoted sentences that are gold evidence.
        recall: The share of the gold evidence sentences that are quoted.
        wrong_passage: Of the correct labels that come with quotes, the share that quote none of
            their gold evidence.
    """

    given: int = 0
    inexact_count: int = 0
    invented_count: int = 0
    found: Estimate = UNKNOWN
    inexact: Estimate = UNKNOWN
    invented: Estimate = UNKNOWN
    precision: Estimate = UNKNOWN
    recall: Estimate = UNKNOWN
    wrong_passage: Estimate = UNKNOWN


class BaselineResult(ResultStruct, frozen=True):
    """One model's results in the baseline design.

    Attributes:
        contracts: The number of contracts.
        repeats: The number of repeats.
        judgments: The number of planned judgments.
        labelled: The number of those with a gold label.
        scored: The number of labelled judgments that are answered, validly or not. Under the
            published study's rules it includes the pending ones.
        correct: The number that are correct, or None without gold labels.
        accuracy: The share of the scored judgments that are correct. F1, recall and loss cover the
            same judgments.
        pessimistic_accuracy: The accuracy if every pending judgment were wrong.
        optimistic_accuracy: The accuracy if every invalid or pending judgment were correct.
        macro_f1: The macro-averaged F1 score.
        coverage: The share of the planned judgments that have a valid answer.
        recall: The recall of each label.
        precision: The precision of each label.
        loss_per_contract: The sum of weight times miss cost over the judgments that are not
            correct, per contract.
        quotes: The quality of the quotes.
        cost_per_contract: The cost of every attempt, divided by the answered requests. It is a
            lower bound if `cost_unknown_attempts` is above 0.
        cost_unknown_attempts: The number of attempts whose cost is unknown.
        output_tokens: The mean per reply.
        latency_median: The median latency of a request.
        latency_p95: The 95th percentile of that latency.
        order_compliance: The share of replies whose labels are in the requested order.
        repeat_disagreement: The changes between repeats. None with a single repeat.
        confusion: The confusion matrix, or None without gold labels.
        by_hypothesis: The results by hypothesis id.
    """

    contracts: int
    repeats: int
    judgments: int
    labelled: int
    scored: int
    correct: int | None
    accuracy: Estimate
    pessimistic_accuracy: Estimate
    optimistic_accuracy: Estimate
    macro_f1: Estimate
    coverage: Estimate
    recall: dict[str, Estimate]
    precision: dict[str, Estimate]
    loss_per_contract: Estimate
    quotes: QuoteResult
    cost_per_contract: Estimate
    cost_unknown_attempts: int
    output_tokens: Estimate
    latency_median: Estimate
    latency_p95: Estimate
    order_compliance: Estimate
    repeat_disagreement: Transitions | None
    confusion: Confusion | None
    by_hypothesis: dict[str, HypothesisResult]


class States(ResultStruct, frozen=True, omit_defaults=True):
    """Counts of anchors by mutually exclusive state. Invalid takes precedence, then pending.

    The first two fields are None if no anchor has a gold label. The JSON omits the last two when
    they are 0.

    Attributes:
        all_correct: Every reply has the gold label.
        stable_wrong: Every reply has the same wrong label.
        changed: Two replies have different labels.
        invalid: At least one reply is invalid.
        stable_unlabelled: Every reply has the same label, and there is no gold label.
        pending: At least one reply is pending.
    """

    all_correct: int | None
    stable_wrong: int | None
    changed: int
    invalid: int
    stable_unlabelled: int = 0
    pending: int = 0


class StabilityResult(ResultStruct, frozen=True):
    """One model's results in the stability design, in which only the anchor's label is scored.

    Rates of correctness are over the labelled anchors.

    Attributes:
        contracts: The number of contracts in the panel.
        anchors: The number of anchors.
        labelled: The number of anchors with a gold label.
        scored: The number of anchors with no pending reply, or of all anchors under the published
            study's rules. `all_correct` and `unchanged` cover these.
        repeats: The number of repeats of each condition.
        states: The anchors by state.
        all_correct: The share of anchors that are correct in every reply.
        optimistic_all_correct: The share of anchors with no valid wrong answer.
        unchanged: The share of anchors whose answers are valid and identical, correct or not.
        mean_accuracy: The accuracy over all replies.
        coverage: The share of the planned replies that are valid.
        accuracy_by_condition: The accuracy under each condition.
        all_correct_by_repeat: For each repeat, the share of anchors that are correct under all four
            conditions.
        changes: The contrasts "A-B", "B-C" and "C-D".
        repeat_disagreement: The changes between repeats, by condition. Empty with a single repeat.
        order_compliance: The share of replies in the requested order, for conditions C and D.
        latency_by_condition: The median latency under each condition.
        output_tokens: The mean per reply.
    """

    contracts: int
    anchors: int
    labelled: int
    scored: int
    repeats: int
    states: States
    all_correct: Estimate
    optimistic_all_correct: Estimate
    unchanged: Estimate
    mean_accuracy: Estimate
    coverage: Estimate
    accuracy_by_condition: dict[str, Estimate]
    all_correct_by_repeat: tuple[Estimate, ...]
    changes: dict[str, Change]
    repeat_disagreement: dict[str, Transitions]
    order_compliance: dict[str, Estimate]
    latency_by_condition: dict[str, Estimate]
    output_tokens: Estimate


class GroupingCondition(ConditionResult, frozen=True):
    """The results under one grouping condition.

    Attributes:
        against_all: The contrast with requesting all hypotheses at once. None for that condition
            itself.
    """

    against_all: Change | None


class GroupingResult(ResultStruct, frozen=True):
    """One model's results in the grouping design.

    Attributes:
        contracts: The number of contracts in the panel.
        repeats: The number of repeats of each condition.
        conditions: The results of all, K1, K1-concurrent, K4 and K8, and of the controls repeat and
            shuffle.
    """

    contracts: int
    repeats: int
    conditions: dict[str, GroupingCondition]


class CalibrationBin(ResultStruct, frozen=True):
    """One bin of the reliability diagram. Empty bins are omitted.

    Attributes:
        low: The bin's lower confidence limit.
        high: The bin's upper confidence limit.
        judgments: The number of judgments in it.
        confidence: Their mean confidence.
        accuracy: Their accuracy.
    """

    low: float
    high: float
    judgments: int
    confidence: float
    accuracy: Estimate


class Deferral(ResultStruct, frozen=True):
    """One point of the accuracy-coverage curve, where less confident judgments go to a person.

    Attributes:
        coverage: The share of the judgments whose confidence is at least `threshold`.
        threshold: The lowest confidence that is not deferred.
        accuracy: The accuracy of the judgments that are not deferred.
    """

    coverage: float
    threshold: float
    accuracy: Estimate


class Calibration(ResultStruct, frozen=True):
    """Calibration over the valid, labelled baseline judgments that have probabilities.

    A judgment's confidence is the probability of the label that it gave.

    Attributes:
        judgments: The number of such judgments.
        brier: The Brier score, summed over the labels, from 0 to 2.
        error: The expected calibration error over ten equal-width bins.
        bins: The reliability diagram.
        deferral: The accuracy-coverage curve, from full coverage downward.
    """

    judgments: int
    brier: Estimate
    error: Estimate
    bins: tuple[CalibrationBin, ...]
    deferral: tuple[Deferral, ...]
