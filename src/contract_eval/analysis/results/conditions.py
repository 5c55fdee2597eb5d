"""Result types that apply to one model in any design."""

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.analysis.results.resources import Cost, Latency, Progress, Tokens
from contract_eval.stats.estimate import Estimate, PermutationTest


class Transitions(ResultStruct, frozen=True):
    """Counts over pairs of answers to the same decision.

    The last three fields cover the labelled decisions, and are None if there are none.

    Attributes:
        pairs: The number of pairs in which both answers are valid.
        coverage: `pairs` as a share of the planned pairs.
        changed: The number of valid pairs whose labels differ. It needs no gold labels.
        change_rate: `changed` as a share of `pairs`.
        regressions: Changes from the correct label to a wrong one.
        corrections: Changes from a wrong label to the correct one.
        wrong_to_wrong: Changes from one wrong label to another.
    """

    pairs: int
    coverage: Estimate
    changed: int
    change_rate: Estimate
    regressions: int | None
    corrections: int | None
    wrong_to_wrong: int | None


class Change(Transitions, frozen=True):
    """A contrast between two conditions, paired by decision and repeat.

    Attributes:
        before: The first condition.
        after: The second condition.
        accuracy_difference: `after` minus `before`, over the judgments scored under both.
        accuracy_p_adjusted: The p-value of that difference, after the Holm correction over the
            design's contrasts.
        accuracy_differs: Whether `accuracy_p_adjusted` is at most 0.05. None without a test.
        cost_ratio: The cost per contract under `after`, divided by that under `before`.
        latency_difference: The median of the paired differences in completion time.
        test: The permutation test of whether answers differ more between the conditions than
            between repeats. It needs two repeats or a control condition.
        p_adjusted: The test's p-value, after the Holm correction over the design's contrasts.
        beyond_noise: Whether `p_adjusted` is at most 0.05. None if no outcome of the test could
            have been significant.
    """

    before: str
    after: str
    accuracy_difference: Estimate
    accuracy_p_adjusted: float | None
    accuracy_differs: bool | None
    cost_ratio: Estimate
    latency_difference: Estimate
    test: PermutationTest | None
    p_adjusted: float | None
    beyond_noise: bool | None


class ConditionResult(ResultStruct, frozen=True):
    """The results under one condition.

    Attributes:
        description: The design's description of the condition.
        requests: The number of planned trials.
        judgments: The number of planned judgments.
        scored: The number of labelled judgments in the denominator of `accuracy`.
        concurrent: Whether its requests for one contract are sent simultaneously.
        accuracy: The share of the scored judgments that are correct.
        coverage: The share of the planned judgments that have a valid answer.
        macro_f1: The macro-averaged F1 score.
        recall: The recall of each label.
        cost_per_contract: The cost of every attempt, divided by the contracts answered.
        input_tokens: The mean per reply.
        output_tokens: The mean per reply.
        completion_time: The median time to the last answer for a contract, or for an anchor if the
            design has anchors. It is the sum of the requests' latencies, or the time from first
            start to last end if they are `concurrent`.
        order_compliance: The share of replies whose labels are in the requested order.
        repeat_disagreement: The changes between repeats. None with a single repeat.
    """

    description: str
    requests: int
    judgments: int
    scored: int
    concurrent: bool
    accuracy: Estimate
    coverage: Estimate
    macro_f1: Estimate
    recall: dict[str, Estimate]
    cost_per_contract: Estimate
    input_tokens: Estimate
    output_tokens: Estimate
    completion_time: Estimate
    order_compliance: Estimate
    repeat_disagreement: Transitions | None


class DesignSummary(ResultStruct, frozen=True):
    """The results that every design has, including a user-defined one.

    Attributes:
        about: The design's description.
        contracts: The number of contracts in its plan.
        repeats: The number of repeats of each condition.
        progress: Its trials by state.
        attempts: The number of attempts, including retries.
        accuracy_when_valid: The accuracy over the labelled judgments of valid replies only. Read it
            together with `progress`.
        latency_median: The median latency of a trial.
        latency_p95: The 95th percentile of that latency.
        latency: The latency distribution.
        cost: The total cost.
        tokens: The total tokens.
        conditions: The results by condition.
        changes: The contrasts between conditions, keyed by "before-after".
    """

    about: str
    contracts: int
    repeats: int
    progress: Progress
    attempts: int
    accuracy_when_valid: Estimate
    latency_median: Estimate
    latency_p95: Estimate
    latency: Latency | None
    cost: Cost
    tokens: Tokens | None
    conditions: dict[str, ConditionResult]
    changes: dict[str, Change]


class BriefChange(ResultStruct, frozen=True):
    """The main figures of a `Change`. Here `changed` is its `change_rate`, not a count."""

    changed: Estimate
    regressions: int | None
    corrections: int | None
    beyond_noise: bool | None


class BriefResult(ResultStruct, frozen=True):
    """The main figures of a design's contrasts, keyed by "before-after"."""

    changes: dict[str, BriefChange]
