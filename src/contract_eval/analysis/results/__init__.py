"""The typed results of an analysis. Their field names are the keys of `report --json`.

Rates run from 0 to 1, times are in seconds, costs are in USD, and an unknown value is None. A
*decision* is one hypothesis of one contract, and a *judgment* is one planned answer to a decision.
"""

from contract_eval.analysis.results.conditions import (
    BriefChange,
    BriefResult,
    Change,
    ConditionResult,
    DesignSummary,
    Transitions,
)
from contract_eval.analysis.results.data import (
    AuditSummary,
    DataSummary,
    SampleSummary,
    SplitSummary,
)
from contract_eval.analysis.results.decisions import Decision, GridReply
from contract_eval.analysis.results.policies import Policy
from contract_eval.analysis.results.recommendation import (
    BreakEven,
    Recommendation,
    Requirements,
    RunnerUp,
)
from contract_eval.analysis.results.report import (
    Agreement,
    AnalysisResults,
    CommonestLabel,
    Comparison,
    Finding,
    Method,
    ModelResult,
    Note,
    Rank,
    Rankings,
    Setup,
    SourceSummary,
)
from contract_eval.analysis.results.resources import Cost, FailureCount, Latency, Progress, Tokens
from contract_eval.analysis.results.study import (
    BaselineResult,
    Calibration,
    CalibrationBin,
    Confusion,
    Deferral,
    GroupingCondition,
    GroupingResult,
    HypothesisResult,
    Mistake,
    QuoteResult,
    StabilityResult,
    States,
)
from contract_eval.stats.estimate import Estimate, LowerBound, PermutationTest, Spread

__all__ = [
    "Agreement",
    "AnalysisResults",
    "AuditSummary",
    "BaselineResult",
    "BreakEven",
    "BriefChange",
    "BriefResult",
    "Calibration",
    "CalibrationBin",
    "Change",
    "CommonestLabel",
    "Comparison",
    "ConditionResult",
    "Confusion",
    "Cost",
    "DataSummary",
    "Decision",
    "Deferral",
    "DesignSummary",
    "Estimate",
    "FailureCount",
    "Finding",
    "GridReply",
    "GroupingCondition",
    "GroupingResult",
    "HypothesisResult",
    "Latency",
    "LowerBound",
    "Method",
    "Mistake",
    "ModelResult",
    "Note",
    "PermutationTest",
    "Policy",
    "Progress",
    "QuoteResult",
    "Rank",
    "Rankings",
    "Recommendation",
    "Requirements",
    "RunnerUp",
    "SampleSummary",
    "Setup",
    "SourceSummary",
    "SplitSummary",
    "Spread",
    "StabilityResult",
    "States",
    "Tokens",
    "Transitions",
]
