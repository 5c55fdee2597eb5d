"""Result types for progress, cost, tokens, latency and failures."""

from contract_eval.analysis.results.base import ResultStruct

QUANTILES = (0, 5, 10, 25, 50, 75, 90, 95, 99, 100)  # the percentiles in `Latency.quantiles`


class Progress(ResultStruct, frozen=True):
    """Counts of trials. `planned` equals `valid + invalid + pending`."""

    planned: int
    valid: int
    invalid: int
    pending: int


class Cost(ResultStruct, frozen=True):
    """The cost of all attempts, including failed ones.

    Attributes:
        usd: The known cost. It is a lower bound if `unknown_attempts` is above 0, and None if
            nothing is known.
        unknown_attempts: The number of attempts whose cost is unknown.
        bases: How the costs were determined: any of "reported", "listed" and "rental".
    """

    usd: float | None
    unknown_attempts: int
    bases: tuple[str, ...]


class Tokens(ResultStruct, frozen=True):
    """Token totals over the attempts that reported usage. `cached_share` is a share of `input`."""

    input: int
    output: int
    reasoning: int
    cached_share: float | None


class Latency(ResultStruct, frozen=True):
    """The latency of the answering attempts, including invalid replies.

    Attributes:
        replies: The number of latencies measured.
        mean: Their mean, in seconds.
        quantiles: Seconds at "p0", "p5", "p10", "p25", "p50", "p75", "p90", "p95", "p99" and
            "p100".
        phases: The mean seconds of queue, prepare, connect, wait, download and validate. All but
            queue sum to `mean`. None in imported results.
    """

    replies: int
    mean: float
    quantiles: dict[str, float]
    phases: dict[str, float] | None


class FailureCount(ResultStruct, frozen=True):
    """The attempts that failed for one cause.

    Attributes:
        kind: "invalid" for an answer that counts as wrong, or "error" for a non-answer, which does
            not.
        cause: The cause's identifier.
        count: The number of attempts.
        explanation: This library's description of the cause.
        example: The first of `messages`.
        messages: The count of each message, most frequent first. They are untrusted text.
        cost: The cost of these attempts.
    """

    kind: str
    cause: str
    count: int
    explanation: str
    example: str | None
    messages: dict[str, int]
    cost: Cost
