"""The top-level result types of a report."""

from typing import Any

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.analysis.results.conditions import BriefResult, DesignSummary
from contract_eval.analysis.results.data import DataSummary
from contract_eval.analysis.results.policies import Policy
from contract_eval.analysis.results.recommendation import Recommendation
from contract_eval.analysis.results.resources import Cost, FailureCount, Progress
from contract_eval.analysis.results.study import (
    BaselineResult,
    Calibration,
    GroupingResult,
    StabilityResult,
)
from contract_eval.providers.pricing import Prices
from contract_eval.stats.estimate import Estimate, Spread
from contract_eval.stops import StopReason
from contract_eval.store.manifest import Invocation, PromptVariant


class Setup(ResultStruct, frozen=True):
    """The configuration needed to reproduce a model's requests.

    Attributes:
        provider: The provider's name.
        id: The provider's id of the model.
        settings: The generation settings.
        base_url: The endpoint, without credentials or query string.
        prices: The prices that costs were computed from.
        prompts: The instructions, by design.
        seeds: The seed of each design that has a seeded panel.
        concurrency: The peak number of requests in flight.
        versions: The number of answers, by the model version that they report.
        source: The index in `AnalysisResults.sources` of the first source that has the model.
        variant: The model and the prompt that it combines, if the run has several prompts.
    """

    provider: str
    id: str
    settings: dict[str, Any]
    base_url: str | None
    prices: Prices | None
    prompts: dict[str, str | None]
    seeds: dict[str, int]
    concurrency: int | None
    versions: dict[str, int]
    source: int
    variant: PromptVariant | None


class ModelResult(ResultStruct, frozen=True):
    """All results of one model.

    The field of a design that the model did not run is None, and the design is absent from
    `designs`.

    Attributes:
        simulated: Whether the model is simulated.
        complete: Whether every planned trial is answered.
        stopped: Why trials are pending, if that is known.
        stop_reason: The same as a `StopReason`, if the run recorded one.
        progress: Its trials by state, over all designs.
        cost: Its total cost, over all designs.
        reused: The number of its answers that were copied from an earlier run.
        reused_usd: The part of `cost` that earlier runs paid.
        failures: Its failed attempts by cause, over all designs.
        designs: The results that every design has, by design name.
        setup: Its configuration.
        baseline: The results specific to the baseline design.
        stability: The results specific to the stability design.
        grouping: The results specific to the grouping design.
        wording: The main figures of the wording design.
        calibration: The calibration of its baseline probabilities, if it reports any.
    """

    simulated: bool
    complete: bool
    stopped: str | None
    stop_reason: StopReason | None
    progress: Progress
    cost: Cost
    reused: int
    reused_usd: float
    failures: tuple[FailureCount, ...]
    designs: dict[str, DesignSummary]
    setup: Setup
    baseline: BaselineResult | None = None
    stability: StabilityResult | None = None
    grouping: GroupingResult | None = None
    wording: BriefResult | None = None
    calibration: Calibration | None = None


class Comparison(ResultStruct, frozen=True):
    """A paired comparison of two models on one metric. There is none if either value is unknown.

    Attributes:
        a: The first model.
        b: The second model.
        metric: From the baseline design: accuracy, loss_per_contract, macro_f1, coverage,
            recall:LABEL, cost_per_contract, output_tokens, latency_mean, latency_median or
            latency_p95. From the stability design: all_correct, mean_accuracy, unchanged or
            stability_output_tokens.
        difference: `b` minus `a`.
        contracts: The number of contracts that both were planned to answer.
        ratio: `b` divided by `a`, for cost, tokens and latency.
        p: The p-value, which is below 0.05 exactly when the interval excludes 0.
        p_adjusted: `p` after the Holm correction over this metric's pairs.
        better: The better model, if `p_adjusted` is below 0.05.
        detectable: The minimum true difference that this sample detects with 80% power.
        contracts_needed: The contracts needed to detect the observed difference with 80% power.
        spread: The variation of the difference between contracts.
        caveat: Any other reason why no model is named as better.
    """

    a: str
    b: str
    metric: str
    difference: Estimate
    contracts: int
    ratio: Estimate | None = None
    p: float | None = None
    p_adjusted: float | None = None
    better: str | None = None
    detectable: float | None = None
    contracts_needed: int | None = None
    spread: Spread | None = None
    caveat: str | None = None

    def contracts_for(self, difference: float) -> int | None:
        """Estimate the contracts needed to detect a true `difference` with 80% power.

        Returns:
            None if `difference` is zero or only a rounding residue, or if `spread` is unknown.
        """
        if self.spread is None or self.spread.is_negligible(difference):
            return None
        return self.spread.compute_required_clusters(difference)


class Agreement(ResultStruct, frozen=True):
    """The `rate` at which models `a` and `b` agree, over the `judgments` valid for both."""

    a: str
    b: str
    design: str
    judgments: int
    rate: Estimate


class Finding(ResultStruct, frozen=True):
    """A conclusion computed from the data.

    Attributes:
        kind: most_accurate, most_persistent, most_consistent, cheapest, fastest, disagreement,
            request_effect or sample_size.
        text: The conclusion in words. It contains model names, which are untrusted text.
        model: The model that it names.
        supported: Whether the sample separates `model` from every other model.
    """

    kind: str
    text: str
    model: str | None = None
    supported: bool | None = None


class Note(ResultStruct, frozen=True):
    """A caveat about the results. A note of kind "incomplete" always comes first.

    Attributes:
        kind: incomplete, stopped, removed, simulated, split, merged, plans_differ, reused, files,
            duplicates, overridden, labels_left_behind, no_labels, some_labels, not_representative,
            sampled, audited, version_changed, invalid_replies, cost_lower_bound, cost_unknown,
            answered_twice, drift, client_limited, rankings, batched, no_schema or no_logprobs.
        text: The caveat, in a sentence or two.
        model: The model that it concerns, if only one.
    """

    kind: str
    text: str
    model: str | None = None


class Rank(ResultStruct, frozen=True):
    """A model's position in a ranking. Equal values share a rank."""

    model: str
    rank: int
    estimate: Estimate


class Rankings(ResultStruct, frozen=True):
    """The models, best first, by `accuracy` (over all judgments) and `all_correct` (anchors)."""

    accuracy: tuple[Rank, ...]
    all_correct: tuple[Rank, ...]


class CommonestLabel(ResultStruct, frozen=True):
    """The scores of the majority-class baseline: each hypothesis's most frequent gold label."""

    accuracy: Estimate
    macro_f1: Estimate
    loss_per_contract: Estimate


class SourceSummary(ResultStruct, frozen=True):
    """A run directory or an imported file.

    Attributes:
        name: The last component of its path.
        models: The names of its models.
        sittings: The invocations that sent its requests.
    """

    name: str
    models: tuple[str, ...]
    sittings: tuple[Invocation, ...]


class Method(ResultStruct, frozen=True):
    """The parameters of the statistical methods.

    Attributes:
        version: The version of this library.
        paper: Whether the published study's rules were applied.
        resamples: The number of bootstrap resamples.
        confidence: The confidence level of the intervals.
        seed: The bootstrap's seed.
        reference: The model that the others were compared with, or None for all pairs.
        description: The methods in words.
    """

    version: str
    paper: bool
    resamples: int
    confidence: float
    seed: int
    reference: str | None
    description: tuple[str, ...]


class AnalysisResults(ResultStruct, frozen=True):
    """Everything in `report --json`.

    `rankings` and `frontier` cover the models whose baseline is complete, on the decisions that
    they share.

    Attributes:
        recommendation: The model to use.
        policies: Projections of combining models.
        complete: Whether every planned trial of every model is answered.
        notes: Caveats about the results.
        findings: Conclusions, which only a complete report has.
        data: The contracts and gold labels.
        models: The results by model name.
        commonest_label: The scores of the majority-class baseline.
        comparisons: The paired comparisons, by pair and metric.
        agreement: How often each pair of models gives the same label.
        rankings: The models in order of accuracy and of all-correct rate.
        frontier: The Pareto frontier of cost and accuracy, or of cost and loss if errors have
            costs, cheapest first. It is empty while any baseline is pending.
        sources: The run directories and files that were analyzed.
        method: The parameters of the statistical methods.
    """

    recommendation: Recommendation
    policies: tuple[Policy, ...]
    complete: bool
    notes: tuple[Note, ...]
    findings: tuple[Finding, ...]
    data: DataSummary
    models: dict[str, ModelResult]
    commonest_label: CommonestLabel | None
    comparisons: tuple[Comparison, ...]
    agreement: tuple[Agreement, ...]
    rankings: Rankings
    frontier: tuple[str, ...]
    sources: tuple[SourceSummary, ...]
    method: Method
