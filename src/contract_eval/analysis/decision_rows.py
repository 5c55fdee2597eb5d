"""A report's answers as tidy data, in the columns of the CSV export."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.store.outcomes import OutcomeAggregator
from contract_eval.store.records import Attempt
from contract_eval.store.tidy import COLUMNS, iter_decision_tuples


class _AnalyzedSource:
    """A `Source` with the merged data of an `AnalysisInput`, and the attempts that it counts."""

    def __init__(self, analysis_input: AnalysisInput) -> None:
        self._input = analysis_input
        first_source = analysis_input.sources[0]
        entries = {name: model.entry for name, model in analysis_input.models.items()}
        self.path = first_source.path
        self.manifest = replace(first_source.manifest, data=analysis_input.data, models=entries)

    def attempts(self) -> Iterator[Attempt]:
        aggregator = OutcomeAggregator(self._input.sources, self._input.data, self.manifest.models)
        return (attempt for _, _, attempt in aggregator.read_attempts(paper=self._input.paper))


def list_decision_rows(analysis_input: AnalysisInput) -> list[dict[str, Any]]:
    """Return one dict for each hypothesis of each planned request in `analysis_input`.

    The rows have the report's gold labels, miss costs, sampling weights and scoring rules. Where
    several sources answer one trial, the first counts.
    """
    rows: list[dict[str, Any]] = [
        dict(zip(COLUMNS, values, strict=True))
        for values in iter_decision_tuples(_AnalyzedSource(analysis_input))
    ]
    sample = analysis_input.sample
    for row in rows:
        if row["gold"]:
            key = row["contract"], row["hypothesis"]
            row["sample_weight"] = sample.get_weight(key) if sample else 1.0
    return rows
