"""The summary of a report's contracts and gold labels."""

from contract_eval.analysis.disagreement import collect_first_answers
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.inputs.duplicates import group_duplicates
from contract_eval.analysis.results import AuditSummary, DataSummary, SampleSummary, SplitSummary
from contract_eval.store.audit_sample import AuditSample
from contract_eval.store.label_sample import LabelSample
from contract_eval.store.splits import get_split


def _find_planned_contracts(analysis_input: AnalysisInput) -> set[str]:
    """Return the ids of the contracts that any model of `analysis_input` was planned to answer."""
    return {
        contract_id
        for model in analysis_input.models.values()
        for design in model.designs.values()
        for contract_id in design.matrix.contracts
    }


def summarize_data(analysis_input: AnalysisInput) -> DataSummary:
    """Summarize the contracts that any model of `analysis_input` was planned to answer."""
    data = analysis_input.data
    planned_ids = _find_planned_contracts(analysis_input)
    contracts = [
        contract for contract_id, contract in data.contracts.items() if contract_id in planned_ids
    ]
    hypothesis_texts: dict[str, str] = {}
    for catalog_index in dict.fromkeys(contract.catalog for contract in contracts):
        for hypothesis_id, text in data.catalogs[catalog_index].items():
            hypothesis_texts.setdefault(hypothesis_id, text)
    disputed_count = compared_count = None
    if len(analysis_input.models) > 1:
        first_answers = collect_first_answers(analysis_input)
        disputed_count = int(first_answers.is_disputed.sum())
        compared_count = int(first_answers.is_comparable.sum())
    return DataSummary(
        name=data.name,
        contracts=len(contracts),
        decisions=sum(len(data.catalogs[contract.catalog]) for contract in contracts),
        labelled=sum(len(contract.gold) for contract in contracts),
        labels=data.get_all_labels(),
        hypotheses=hypothesis_texts,
        miss_costs=data.miss_costs,
        has_costs=data.has_costs(),
        sample=_summarize_sample(analysis_input.sample) if analysis_input.sample else None,
        disputed=disputed_count,
        compared=compared_count,
        duplicates=tuple(map(tuple, group_duplicates(data, planned_ids))),
        overridden=analysis_input.overridden_label_count,
        audit=_summarize_audit(analysis_input.audit) if analysis_input.audit else None,
        split=_summarize_split(analysis_input),
        files=data.files,
    )


def _summarize_audit(audit: AuditSample) -> AuditSummary:
    return AuditSummary(
        checked=len(audit.labels),
        changed=len(audit.changed_keys),
        corrects_scores=audit.corrects_scores,
    )


def _summarize_split(analysis_input: AnalysisInput) -> SplitSummary | None:
    source = analysis_input.sources[0]  # all sources show the same split
    if (split := get_split(source)) is None:
        return None
    hidden_count = len(analysis_input.data.hidden_contracts)
    return SplitSummary(name=split, holdout=source.manifest.holdout, hidden=hidden_count)


def _summarize_sample(sample: LabelSample) -> SampleSummary:
    return SampleSummary(
        labels=len(sample.weights),
        decisions=sample.population_count,
        skipped=sample.skipped_count,
        out_of_turn=len(sample.out_of_order_labels),
        uncovered=sample.uncovered_count,
    )
