"""Result types that describe a report's contracts and gold labels."""

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.data.source_files import SourceFiles


class SampleSummary(ResultStruct, frozen=True):
    """The state of the gold labels that were sampled for review.

    Attributes:
        labels: The labels that follow the sampling order, and so count.
        decisions: The decisions in the sampling order.
        skipped: The rows that were passed over without a label.
        out_of_turn: The labels given out of order, which do not count yet.
        uncovered: The decisions in strata that no label represents yet.
    """

    labels: int
    decisions: int
    skipped: int
    out_of_turn: int
    uncovered: int


class AuditSummary(ResultStruct, frozen=True):
    """The state of an audit of the gold labels.

    Attributes:
        checked: The number of gold labels that auditors have checked.
        changed: The number of those that they disagree with.
        corrects_scores: Whether the baseline's overall rates are corrected for the audit. Counts
            always use the original gold labels.
    """

    checked: int
    changed: int
    corrects_scores: bool


class SplitSummary(ResultStruct, frozen=True):
    """The part of a run with a holdout that a report covers.

    Attributes:
        name: "dev", "holdout" or "all".
        holdout: The fraction of contracts that the run holds out.
        hidden: The number of contracts that the report omits.
    """

    name: str
    holdout: float
    hidden: int


class DataSummary(ResultStruct, frozen=True):
    """The contracts that at least one model was planned to answer.

    Attributes:
        name: The dataset's name.
        contracts: The number of contracts.
        decisions: The total number of their hypotheses.
        labelled: The number of decisions with a gold label.
        labels: The description of each label.
        hypotheses: The text of each hypothesis id: that of the first contract if they differ, and
            empty in imported results.
        miss_costs: The miss cost of each label that has one.
        has_costs: Whether any weight or miss cost differs from 1.
        sample: The state of the label sample, if the gold labels are one.
        disputed: The number of decisions on which two models' first answers are different valid
            labels. None with a single model.
        compared: The number of decisions with a valid first answer from two or more models, which
            is the denominator of `disputed`. None with a single model.
        duplicates: The ids of each group of contracts that have the same text.
        overridden: The number of gold labels that `labels` changed to another value.
        audit: The audit of the gold labels, if one has begun.
        split: The part of the contracts that the report covers, if some are held out.
        files: The files that were skipped or excluded, and the contracts that were read by OCR.
    """

    name: str
    contracts: int
    decisions: int
    labelled: int
    labels: dict[str, str]
    hypotheses: dict[str, str]
    miss_costs: dict[str, float]
    has_costs: bool
    sample: SampleSummary | None
    disputed: int | None
    compared: int | None
    duplicates: tuple[tuple[str, ...], ...]
    overridden: int
    audit: AuditSummary | None
    split: SplitSummary | None
    files: SourceFiles

    @property
    def is_audit_corrected(self) -> bool:
        """Whether the baseline's overall rates are corrected for an audit."""
        return self.audit is not None and self.audit.corrects_scores

    @property
    def has_adjusted_rates(self) -> bool:
        """Whether sampling weights or an audit make the overall rates differ from their counts."""
        return self.sample is not None or self.is_audit_corrected
