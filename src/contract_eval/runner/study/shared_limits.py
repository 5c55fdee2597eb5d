"""The limits of each model in a study, and their division among the models of one server."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio
import msgspec

from contract_eval.engine.limits.config import Limits
from contract_eval.engine.limits.endpoint_limiter import EndpointLimiter
from contract_eval.engine.log import EventLogger
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.config import RunConfig

_SERIAL_LIMITS = Limits(concurrency=1)
# Low enough that the simulator adds no queueing delay of its own.
_SIMULATOR_LIMITS = Limits(concurrency=16)
_UNLIMITED_CONCURRENCY = 1 << 30


class SharedServerLimits:
    """The limiters of the models that share one provider and address.

    Configured limits are shared. Each model reacts to 429s and quota headers separately, because
    providers count those per model. The prompt variants of a model have one limiter between them.

    Attributes:
        limits_by_model: The effective limits of each model.
        limiters_by_model: The limiter of each model.
        shared_limiters: The limiters that all of the models pass in addition to their own.
    """

    def __init__(
        self, clients: Sequence[ModelClient], provider_limits: Limits, *, paper: bool
    ) -> None:
        """Create limiters for `clients` under `provider_limits`. `paper` makes each one serial."""
        self.limits_by_model: dict[str, Limits] = {}
        self._models_with_default_concurrency: set[str] = set()
        self._local_server_lock: anyio.Lock | None = None
        for client in clients:
            limits = client.limits.tightest(provider_limits)
            if limits.concurrency is None:
                limits = limits.tightest(self._apply_default_concurrency(client))
            self.limits_by_model[client.name] = limits.tightest(_SERIAL_LIMITS) if paper else limits
        self.limiters_by_model: dict[str, EndpointLimiter] = {}
        limiters_by_base_name: dict[str, EndpointLimiter] = {}
        for client in clients:
            if client.base_name not in limiters_by_base_name:
                limiters_by_base_name[client.base_name] = EndpointLimiter(
                    self.limits_by_model[client.name],
                    adaptive=True,
                    logger=EventLogger(model=client.base_name),
                )
            self.limiters_by_model[client.name] = limiters_by_base_name[client.base_name]
        self._limiter_locks = {limiter: anyio.Lock() for limiter in limiters_by_base_name.values()}
        self.shared_limiters: list[EndpointLimiter] = []
        self._shared_concurrency = provider_limits.concurrency
        if len(limiters_by_base_name) > 1 and provider_limits != Limits():
            concurrency = provider_limits.concurrency or _UNLIMITED_CONCURRENCY
            shared_limits = msgspec.structs.replace(provider_limits, concurrency=concurrency)
            self.shared_limiters.append(EndpointLimiter(shared_limits, adaptive=False))

    def can_burst(self, model_name: str) -> bool:
        """Return whether the concurrency of `model_name` is a default, which a burst may exceed."""
        return model_name in self._models_with_default_concurrency

    def lock_server(self, model_name: str) -> AbstractAsyncContextManager[object]:
        """Return the context to hold while sending the trials of `model_name`.

        The models of a local server run one after another, because it would otherwise swap them
        in and out of memory for every request.
        """
        if self._local_server_lock and model_name in self._models_with_default_concurrency:
            return self._local_server_lock
        return nullcontext()

    def lock_limiter(self, model_name: str) -> AbstractAsyncContextManager[object]:
        """Return the context to hold while sending one design of `model_name`.

        Prompt variants take turns, so each is timed at the model's full concurrency, and a burst
        has the limiter to itself.
        """
        return self._limiter_locks[self.limiters_by_model[model_name]]

    def rebalance_concurrency(self, active_models: Collection[str]) -> None:
        """Divide the concurrency among those of this server's models that are in `active_models`.

        The division is max-min fair, so that a slow model cannot come to occupy every slot.
        """
        active_limiters = dict.fromkeys(
            limiter for name, limiter in self.limiters_by_model.items() if name in active_models
        )
        limiters = sorted(active_limiters, key=lambda limiter: limiter.max_concurrency)
        total_demand = sum(limiter.max_concurrency for limiter in limiters)
        remaining_slots = self._shared_concurrency or total_demand
        for index, limiter in enumerate(limiters):
            equal_share = remaining_slots // (len(limiters) - index)
            share = max(min(limiter.max_concurrency, equal_share), 1)
            limiter.set_share(share)
            remaining_slots -= share

    def _apply_default_concurrency(self, client: ModelClient) -> Limits:
        """Register `client` as having no configured concurrency, and return its default."""
        self._models_with_default_concurrency.add(client.name)
        if client.is_local:
            self._local_server_lock = self._local_server_lock or anyio.Lock()
            return _SERIAL_LIMITS
        return _SIMULATOR_LIMITS if client.manifest_entry.simulated else Limits()


def create_server_limits(
    clients: Sequence[ModelClient], config: RunConfig, *, paper: bool
) -> dict[str, SharedServerLimits]:
    """Group `clients` by server, and return each model's `SharedServerLimits` by model name."""
    clients_by_server: defaultdict[tuple[str, str | None], list[ModelClient]] = defaultdict(list)
    for client in clients:
        clients_by_server[client.server_key].append(client)
    servers_by_model = {}
    for (provider, _), server_clients in clients_by_server.items():
        server = SharedServerLimits(
            server_clients, config.get_provider_limits(provider), paper=paper
        )
        servers_by_model.update(dict.fromkeys(server.limiters_by_model, server))
    return servers_by_model
