"""The estimated size and cost of a run, and the confirmation that an expensive run requires."""

import sys
from collections.abc import Sequence

import msgspec

from contract_eval.data.source_files import SourceFiles
from contract_eval.errors import ConsentError, InputError
from contract_eval.providers.pricing import estimate_total_cost
from contract_eval.runner.clients.base import ModelClient
from contract_eval.store.manifest import Ancestor

CONSENT_THRESHOLD_USD = 5.0


class ModelForecast(msgspec.Struct, kw_only=True):
    """The estimated work for one model.

    Attributes:
        simulated: Whether the model is simulated, so that its cost is not real.
        requests: The number of requests that have no answer yet.
        reused: The number of trials that the run directory has already answered, or that
            `from_run` answers.
        reused_from_run: The number of the model's answers that come from an earlier run.
        reused_cost: The USD that those answers cost when they were sent.
        input_tokens: The estimated input tokens of the requests.
        output_tokens: The estimated output tokens of the requests.
        cost: The estimated cost in USD. None if the price is unknown or is per hour.
        first_requests: The exact first request of each condition, by `design/condition`.
        too_large: By contract id, the model limit that a request is likely to exceed.
        batch: Whether the model is sent by batch API. None if batching was not requested, and
            False if it was requested and the model has no batch API.
        saving: The USD that batching saves.
        in_batches: The number of requests that are already in open batch jobs.
    """

    simulated: bool
    requests: int = 0
    reused: int = 0
    reused_from_run: int = 0
    reused_cost: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    first_requests: dict[str, str] = {}
    too_large: dict[str, str] = {}
    batch: bool | None = None
    saving: float | None = None
    in_batches: int = 0

    def __repr__(self) -> str:
        """Return a summary that omits the request bodies."""
        return f"ModelForecast(requests={self.requests}, reused={self.reused}, cost={self.cost})"

    def estimate_cost(self, client: ModelClient) -> None:
        """Set `cost` from the token counts, at `client`'s price tier for a request of mean size."""
        if client.prices:
            self.cost = estimate_total_cost(
                client.prices, self.requests, self.input_tokens, self.output_tokens
            )


class Forecast(msgspec.Struct, frozen=True):
    """The requests that a run would send, and their estimated cost.

    Attributes:
        models: By model name, the number of `requests` to send and of answers `reused`, the
            estimated `input_tokens` and `output_tokens`, and the estimated `cost` in USD.
        spent: The USD that the run directory has cost so far, excluding reused answers.
        budget: The budget in USD, or None.
        held: The USD that also count against the budget, for earlier requests of unknown cost and
            for open batch jobs.
        unused_columns: The columns of the input files that are ignored.
        files: The contract files that were excluded, skipped or read by OCR.
        ancestors: The earlier runs that this one descends from, oldest first, with their costs.
        notes: Sentences on the holdout, and on the labels and answers that `from_run` supplies or
            leaves behind.
        at_least: Whether the figures are lower bounds, because the number of requests in a load
            test depends on the service's speed.
    """

    models: dict[str, ModelForecast]
    spent: float
    budget: float | None
    held: float = 0.0
    unused_columns: tuple[str, ...] = ()
    at_least: bool = False
    files: SourceFiles = SourceFiles()
    ancestors: tuple[Ancestor, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def chain_spent(self) -> float:
        """The USD that this run directory and all of its ancestors have cost so far."""
        return self.spent + sum(ancestor.spent_usd for ancestor in self.ancestors)

    @property
    def requests(self) -> int:
        """The number of requests to send, over all models."""
        return sum(model.requests for model in self.models.values())

    @property
    def cost(self) -> float:
        """The estimated cost in USD, excluding simulated models and models of unknown price."""
        return sum(model.cost or 0.0 for model in self.models.values() if not model.simulated)


def require_consent(forecast: Forecast, *, yes: bool) -> None:
    """Ask for confirmation if `forecast` exceeds `CONSENT_THRESHOLD_USD` and has no budget.

    Args:
        forecast: The run's forecast.
        yes: Whether the user has confirmed in advance.

    Raises:
        ConsentError: The user declined, or there is no terminal to prompt on.
    """
    if yes or forecast.budget is not None or forecast.cost <= CONSENT_THRESHOLD_USD:
        return
    summary = f"This run is estimated at {forecast.cost:.2f} USD"
    if sys.stdin and sys.stdin.isatty() and sys.stderr and sys.stderr.isatty():
        print(f"{summary}. Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise ConsentError(
        f"{summary}, and nothing was sent: set --budget USD or pass --yes "
        "(in Python, budget= or yes=True)"
    )


def require_bounded_cost(clients: Sequence[ModelClient]) -> None:
    """Check that each of `clients` has a known worst-case cost per request, as a budget requires.

    Raises:
        InputError: A model has no prices, or has an output price and no output token limit.
    """
    for client in clients:
        prices = client.prices
        if prices is None:
            raise InputError(
                f"a budget needs the price of model {client.name!r}, which is unknown: set "
                "prices = { input = USD, output = USD } per million tokens, or "
                "prices = { per_hour = USD }, in a study file or as ce.Prices"
            )
        if prices.output and client.is_generative and client.max_output_tokens is None:
            raise InputError(
                f"a budget cannot bound the output of model {client.name!r}: set "
                "max_output_tokens, or a price per_hour"
            )
