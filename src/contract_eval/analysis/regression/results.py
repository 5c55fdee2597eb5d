"""The typed results of comparing an old model with a new one."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from contract_eval.stats.estimate import Estimate, PermutationTest
from contract_eval.stats.significance import ALPHA
from contract_eval.store.splits import Split

Verdict = Literal["passed", "inconclusive", "failed"]  # from best to worst
EditKind = Literal["wording", "options", "guidance"]
ChangeKind = Literal["regressed", "corrected", "moved"]
# The number of replies by label, most frequent first. The key None stands for an invalid reply.
LabelCounts = dict[str | None, int]


class SideSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The old or the new model, measured on the requests that both answered.

    Accuracy, validity, loss, cost and latency cover the shared baseline requests, or all shared
    requests if there is no baseline. An unknown value is None.

    Attributes:
        source: The path of the run directory or predictions file.
        model: The model's name.
        simulated: Whether the model is simulated.
        pending: The number of its trials that are unanswered, shared or not.
        accuracy: The share of labelled judgments that are correct.
        validity: The share of judgments that have a valid reply.
        loss: The mean loss per contract.
        cost: The mean USD per request.
        latency: The median seconds per request.
        noise: The share of labels that differ between two repeats. None without repeats.
    """

    source: str
    model: str
    simulated: bool
    pending: int
    accuracy: float | None = None
    validity: float | None = None
    loss: float | None = None
    cost: float | None = None
    latency: float | None = None
    noise: float | None = None


class QuestionChange(msgspec.Struct, frozen=True, kw_only=True):
    """The change in one question's accuracy, on the same requests as `SideSummary.accuracy`.

    Attributes:
        hypothesis: The hypothesis id.
        question: Its text in the new run. Imported results have none.
        edits: The parts of it that differ between the two checklists.
        label_count: The number of its gold labels that are scored.
        old_accuracy: The old model's accuracy, or None without gold labels.
        new_accuracy: The new model's accuracy, or None without gold labels.
        change: New minus old, with a 95% interval for this question alone.
        p_value: The two-sided p-value for no change, with Holm's correction. The edited questions
            are one family and the others a second, so that the search for side effects costs the
            test of an edit no power. None without gold labels or fresh replies.
    """

    hypothesis: str
    question: str
    edits: tuple[EditKind, ...]
    label_count: int
    old_accuracy: float | None
    new_accuracy: float | None
    change: Estimate
    p_value: float | None

    @property
    def direction(self) -> Literal["better", "worse"] | None:
        """The direction of the change if it is significant at 5%, and otherwise None."""
        if self.p_value is None or self.p_value >= ALPHA or not self.change.value:
            return None
        return "better" if self.change.value > 0 else "worse"


class ChangedDecision(msgspec.Struct, frozen=True, kw_only=True):
    """A decision whose majority answer differs between the two models.

    Attributes:
        kind: "regressed" if it is now correct under fewer conditions, "corrected" if under more,
            and otherwise "moved".
        contract: The contract id.
        hypothesis: The hypothesis id.
        question: The hypothesis's text. Imported results have none.
        gold: The gold label, if there is one. For a rewritten question it is the new run's.
        conditions: The conditions under which the majority answer differs.
        old: The old model's answers under those conditions.
        new: The new model's answers under those conditions.
    """

    kind: ChangeKind
    contract: str
    hypothesis: str
    question: str
    gold: str | None
    conditions: tuple[str, ...]
    old: LabelCounts
    new: LabelCounts

    @property
    def counts_against(self) -> bool:
        """Whether it regressed, or has no gold label to show that the change is harmless."""
        return self.kind == "regressed" or self.gold is None

    @property
    def unanimous(self) -> bool:
        """Whether each model gave the same answer in all its replies."""
        return len(self.old) == len(self.new) == 1

    @property
    def replies(self) -> int:
        """The number of replies from both models."""
        return sum(self.old.values()) + sum(self.new.values())


class DegradationTests(msgspec.Struct, frozen=True, kw_only=True):
    """One-sided p-values for each way in which the new model can be worse, and the tests' power.

    Attributes:
        accuracy: For a decrease in accuracy, or an increase in loss if errors have costs.
        validity: For a decrease in the share of valid replies.
        repeat_agreement: For an increase in disagreement between repeats.
        broken: For an excess of decisions that are correct in every old reply and in no new one.
        moved: For changes beyond repeat noise in the decisions without a gold label.
        smallest_drop: The minimum decrease in (weighted) accuracy detectable with 80% power.
        min_detectable_broken: The minimum number of broken decisions detectable with 80% power.
    """

    accuracy: float
    validity: float
    repeat_agreement: float
    broken: float
    moved: float
    smallest_drop: float | None
    min_detectable_broken: int | None


class ObservedDrops(msgspec.Struct, frozen=True, kw_only=True):
    """Old minus new rates: the larger of that on the baseline and that on all shared requests.

    Attributes:
        accuracy: The decrease in accuracy, or 0 without gold labels.
        weighted_accuracy: The increase in loss, as a share of the loss if every answer were wrong.
        validity: The decrease in the share of judgments that have a valid reply.
    """

    accuracy: float
    weighted_accuracy: float
    validity: float


class ModelDifferences(msgspec.Struct, frozen=True, kw_only=True):
    """How two models differ, before the gate's rules are applied.

    A new reply that is a copy of an old one is *reused*. It counts in accuracy, validity, loss,
    cost and latency, as in a report, but in no test, change or measure of noise.

    Attributes:
        old: The old model's figures.
        new: The new model's figures.
        accuracy_change: The new accuracy minus the old, with its 95% interval.
        questions: The same for each question: the edited ones first, then by size of change.
        edits: By hypothesis id, the parts that differ between the two checklists.
        split: The contracts that are compared, or None if there is no holdout.
        overridden_label_count: The number of gold labels that label files changed.
        sampled_label_count: The number of gold labels that have sampling weights.
        has_representative_labels: Whether the labelled decisions represent the unlabelled ones.
        is_audit_corrected: Whether overall accuracy and loss are corrected for an audit.
        has_costs: Whether errors have costs, so that loss is tested instead of accuracy.
        partly_labelled: Whether only some decisions are labelled, and not as a weighted sample.
        decisions: The number of decisions that both models answered.
        fresh_decision_count: The number of those that have a new reply that is not reused.
        reused_count: The number of reused replies.
        left_out: The number of other decisions that the old model answered.
        unmatched: By hypothesis id, the number of those whose wording or options changed, with no
            gold label on both sides.
        dropped: The hypotheses that were left out in most of the compared contracts.
        unrepeated: The number of decisions that no request repeats.
        sent_once: The share of all compared labels that come from requests without repeats.
        changes: The changed decisions, regressions first.
        difference: The share of labels that differ between an old and a new reply, on the same
            requests as the accuracy.
        movement: The permutation test of that share, on the requests with repeats.
        drops: The observed decreases, significant or not.
        degradation_tests: The tests for degradation.
    """

    old: SideSummary
    new: SideSummary
    accuracy_change: Estimate
    questions: list[QuestionChange]
    edits: dict[str, tuple[EditKind, ...]]
    split: Split | None
    overridden_label_count: int
    sampled_label_count: int
    has_representative_labels: bool
    is_audit_corrected: bool
    has_costs: bool
    partly_labelled: bool
    decisions: int
    fresh_decision_count: int
    reused_count: int
    left_out: int
    unmatched: dict[str, int]
    dropped: tuple[str, ...]
    unrepeated: int
    sent_once: float
    changes: list[ChangedDecision]
    difference: float | None
    movement: PermutationTest | None
    drops: ObservedDrops
    degradation_tests: DegradationTests

    @property
    def labels_needed(self) -> int:
        """The number of gold labels that would judge every changed decision that has none."""
        return sum(change.gold is None for change in self.changes)

    def count(self, kind: ChangeKind) -> int:
        """Count the changed decisions of one `kind`."""
        return sum(change.kind == kind for change in self.changes)


class GateCheck(msgspec.Struct, frozen=True):
    """The outcome of one of the gate's checks, with a sentence that explains it."""

    name: str
    verdict: Verdict
    reason: str

    @property
    def passed(self) -> bool:
        """Whether the verdict is "passed"."""
        return self.verdict == "passed"


class PairResult(ModelDifferences, frozen=True, kw_only=True):
    """How two models differ, with the outcomes of the gate's `checks`."""

    checks: list[GateCheck]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any check."""
        return combine_verdicts(self.checks)

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return self.verdict == "passed"


def combine_verdicts(results: Iterable[GateCheck | PairResult]) -> Verdict:
    """Return the worst verdict of `results`, or "passed" if there are none."""
    verdicts: list[Verdict] = ["passed", *(result.verdict for result in results)]
    return max(verdicts, key=get_args(Verdict).index)
