"""The schema of one line of `attempts.jsonl`, the journal of a run directory."""

from typing import Literal

import msgspec

from contract_eval.providers.pricing import CostBasis, Usage
from contract_eval.providers.streaming import TokenTiming

AttemptStatus = Literal["ok", "invalid", "error"]

# By hypothesis id, the (start, end) character offsets of each quote in the contract. A quote that
# does not occur in the contract is None.
Quotes = dict[str, list[tuple[int, int] | None]]


class Phases(msgspec.Struct, gc=False):
    """The duration of each phase of an attempt, in seconds.

    `queue` is the wait before sending. The other phases sum to the latency.
    """

    queue: float
    prepare: float
    connect: float
    wait: float
    download: float
    validate: float


class Attempt(msgspec.Struct, omit_defaults=True, gc=False):
    """One attempt at one trial.

    Attributes:
        model: The model's name.
        trial: The trial id.
        design: The design's name.
        contract: The contract id.
        anchor: The id of the anchor hypothesis, if the design has one.
        condition: The condition's name.
        repeat: The repeat number, from 0.
        attempt: The attempt number, from 1.
        status: `ok` and `invalid` are answers, and a trial has at most one. After an `error` the
            trial is pending until a later attempt answers it.
        labels: The predicted labels by hypothesis id, in response order. Empty unless `ok`.
        latency: The elapsed seconds. Unknown in a batch job and in some imported results.
        part: The request's index within its condition.
        sitting: The invocation that sent it, as an index into `Manifest.sittings`.
        started: Start time, in Unix seconds.
        phases: The breakdown of the latency.
        usage: The token counts that the provider reported.
        cost: The cost in USD: 0 for a rejected or unsent request, and None if unknown.
        cost_basis: How the cost was determined.
        model_version: The model version that the provider reported.
        host: The upstream provider that served the request, if a router reported it.
        in_order: Whether the response's keys were in the requested order. None if not applicable.
        probabilities: The probability of each label, by hypothesis id.
        flags: The kinds of wrapping that the parser accepted: `fence`, `think` or `case`.
        cause: Why the status is not `ok`: a `Cause`, or arbitrary text in imported results.
        message: The provider's or the parser's error message.
        http_status: The HTTP status, if it was not 200.
        answer: The text of an invalid response, truncated.
        held: The USD that stay counted against the budget because the cost is unknown.
        request: The fingerprint of the request's content, or 0 if unknown.
        first_token: The time to the first token of a streamed response, in seconds.
        quotes: The locations of the passages that the model quoted.
        inexact_quotes: By hypothesis id, the locations of those None entries of `quotes` that are
            true but inexact, such as a quote that is cut mid-word or has an ellipsis.
        pace: The timing of the tokens after the first.
        no_schema: Whether the output format was requested in the prompt instead of by a schema.
        batch: The tag of the batch job that contained the request.
        reused: Whether the record was copied from an earlier run by `from_run`. Its start time,
            latency and cost are those of the original, and this run was not billed for it.
    """

    model: str
    trial: str
    design: str
    contract: str
    anchor: str | None
    condition: str
    repeat: int
    attempt: int
    status: AttemptStatus
    labels: dict[str, str]
    latency: float | None
    part: int = 0
    sitting: int = 0
    started: float | None = None
    phases: Phases | None = None
    usage: Usage | None = None
    cost: float | None = None
    cost_basis: CostBasis | None = None
    model_version: str | None = None
    host: str | None = None
    in_order: bool | None = None
    probabilities: dict[str, dict[str, float]] | None = None
    flags: tuple[str, ...] = ()
    cause: str | None = None
    message: str | None = None
    http_status: int | None = None
    answer: str | None = None
    held: float | None = None
    request: int = 0
    first_token: float | None = None
    quotes: Quotes | None = None
    pace: TokenTiming | None = None
    no_schema: bool = False
    batch: str | None = None
    reused: bool = False
    inexact_quotes: dict[str, list[tuple[int, int]]] | None = None
