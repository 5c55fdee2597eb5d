"""The schema of one line of the published study's `predictions.jsonl`."""

from typing import Annotated, Any, Literal

import msgspec

from contract_eval.designs import Baseline, Stability
from contract_eval.providers.pricing import CostBasis

NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]

# From the study's names to this library's.
DESIGN_BY_STAGE = {"baseline": Baseline.name, "anchor": Stability.name}
COST_BASES: dict[str | None, CostBasis] = {
    "provider_reported": "reported",
    "listed_rate_estimate": "listed",
    "rental_equivalent": "rental",
}
TRUNCATED_FINISH_REASON = "length"


class PredictionUsage(msgspec.Struct, gc=False):
    """Token counts.

    A row that has cache creation counts follows Anthropic's convention, in which `input_tokens`
    excludes cache reads and cache writes.
    """

    input_tokens: int | None = None
    completion_tokens: int | None = None
    cached_input_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_creation_5m_tokens: int | msgspec.UnsetType | None = msgspec.UNSET
    cache_creation_1h_tokens: int | msgspec.UnsetType | None = msgspec.UNSET


class PredictionSetup(msgspec.Struct):
    """A model's configuration, which distinguishes models of the same name, and its label set."""

    provider: str
    id: str
    settings: dict[str, Any]
    labels: dict[str, str]


class PredictionRow(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One answered trial. The fields that have a default are this library's extensions."""

    stage: Literal["baseline", "anchor"]
    model_id: str
    document_id: str | int
    anchor_id: str | None
    condition: Literal["A", "B", "C", "D"] | None
    repeat: Annotated[int, msgspec.Meta(ge=0, lt=1_000_000)] | None
    gold: dict[str, str | None]
    predictions: dict[str, str | None] | None
    valid: bool
    finish_reason: str | None
    failure_type: str | None
    client_elapsed_seconds: NonNegativeFloat | None
    cost_usd: NonNegativeFloat | None
    cost_basis: str | None
    usage: PredictionUsage | None
    simulated: bool = False
    setup: PredictionSetup | None = None  # only on each model's first row
    document_sha256: str | None = None
    unpriced_attempts: int = 0  # the attempts whose cost is missing from a known `cost_usd`
    model_version: str | None = None
    in_order: bool | None = None
    flags: tuple[str, ...] = ()
    reused: bool = False
    probabilities: dict[str, dict[str, float]] | None = None
