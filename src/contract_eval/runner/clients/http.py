"""The client of a model behind an HTTP API."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, override

import msgspec

from contract_eval.causes import Cause
from contract_eval.data.dataset import Dataset
from contract_eval.designs import Design
from contract_eval.engine.http.timing import Timing
from contract_eval.engine.http.transport import Endpoint, HttpResponse, Transport
from contract_eval.engine.retry import Failure
from contract_eval.providers.client import ProviderClient
from contract_eval.providers.messages import ProviderResponse
from contract_eval.providers.pricing import Prices
from contract_eval.providers.protocols.base import BodyTemplate, drop_none
from contract_eval.providers.redaction import Redactor, redact_settings
from contract_eval.providers.registry import SIMULATED_PROVIDER, resolve_provider
from contract_eval.providers.settings import split_model_id
from contract_eval.runner.clients.base import (
    BYTES_PER_TOKEN,
    CACHE_SIZE,
    CONTRACT_TEXT_MARKER,
    ClientOptions,
    ModelClient,
    PreparedRequest,
    hash_content,
)
from contract_eval.store.manifest import ModelEntry
from contract_eval.task.adapters import ChatAdapter, DecisionAdapter
from contract_eval.task.answer import Answer
from contract_eval.task.answer_schema import AnswerSchema
from contract_eval.task.models import Model
from contract_eval.task.prompt import TaskPrompt
from contract_eval.task.sizing import (
    SPLIT_CHECKLIST_REMEDY,
    check_enum_limit,
    compute_quote_allowance,
    describe_exceeded_capacity,
)

# The base URL of a simulated model until the run has started its simulator. It is never called.
_PENDING_SIMULATOR_URL = "http://127.0.0.1:0"


class HttpModelClient(ModelClient):
    """Sends the labelling task through a `ProviderClient`.

    Attributes:
        provider_client: The model's client in the provider layer.
        needs_simulator: Whether the run must start a simulator for this model.
    """

    def __init__(self, model: Model, options: ClientOptions) -> None:
        """Resolve the provider of `model`, and check that it supports the run's `options`.

        Raises:
            InputError: If a setting is invalid, or the URL or the credentials are missing.
        """
        provider_name, model_id = split_model_id(model.id)
        is_simulated = provider_name == SIMULATED_PROVIDER
        self.needs_simulator = is_simulated and not model.base_url
        if is_simulated:
            model = _apply_simulator_defaults(model)
        provider = resolve_provider(model)
        super().__init__(model, options, is_generative=provider.codec_type.is_generative)

        dataset = options.config.data
        self.provider_client = ProviderClient(
            model,
            stream=options.stream,
            require_credentials=options.require_credentials and not self.needs_simulator,
            min_answer_tokens=compute_quote_allowance(dataset) if self.requests_quotes else 0,
            confidential_marker=CONTRACT_TEXT_MARKER,
            schema_size_remedy=SPLIT_CHECKLIST_REMEDY,
        )
        self._codec = self.provider_client.codec
        self._adapter = ChatAdapter() if self.is_generative else DecisionAdapter()
        self._encode_contract_cached = lru_cache(CACHE_SIZE)(self._adapter.encode_contract)
        self._contract_texts = [contract.text for contract in dataset.contracts]

        access = self.provider_client.access
        self.name = model.name or model.id
        self.server_key = (provider_name, None if self.needs_simulator else access.base_url)
        self.route = self.provider_client.route
        self.prices = self.provider_client.prices
        self.is_local = provider.is_local
        self.uses_reasoning = self._codec.uses_reasoning
        self.max_output_tokens = self._codec.max_output_tokens
        self.explicit_max_output_tokens = model.max_output_tokens
        self.reserves_max_output_tokens = provider.reserves_max_output_tokens
        self.counts_output_tokens = provider.counts_output_tokens and self.is_generative
        self.sends_schema = self._codec.sends_schema
        self.requires_logprobs = model.probabilities and self.is_generative
        self.manifest_entry = ModelEntry(
            provider=provider_name,
            id=model_id,
            settings=self._build_stored_settings(),
            base_url=None if self.needs_simulator else access.redacted_url,
            prices=self.prices,
            simulated=is_simulated,
        )
        self._encode_empty_prompt()  # unsupported settings fail before anything is sent

    @property
    def transport(self) -> Transport:
        """The transport that was passed to `connect`."""
        return self.provider_client.transport

    @property
    @override
    def redactor(self) -> Redactor:
        return self.provider_client.access.redactor

    @override
    def compute_digest(self) -> int:
        access = self.provider_client.access
        # The prefix names a cloud project, which a dry run may not know.
        route = self.route.removeprefix(access.route_prefix)
        url = access.build_url(route)
        content = b"\n".join([url.encode(), *self._encode_empty_prompt()])
        if self.provider_client.settings.extra_body or url != f"{access.redacted_url}/{route}":
            # Either may hold a secret, which a slow hash protects from a brute-force search.
            content = hashlib.scrypt(content, salt=b"digest", n=1 << 14, r=8, p=1)
        return hash_content(content)

    @override
    def fit_context_window(self, dataset: Dataset, designs: Sequence[Design]) -> None:
        self._codec.fit_context_window(self._prompt_builder.iter_longest_prompts(dataset, designs))

    @override
    def restore_settings(
        self,
        stored_settings: Mapping[str, Any],
        *,
        keep_output_limit: bool,
        has_open_batch_jobs: bool,
    ) -> None:
        settings = self.manifest_entry.settings
        stored_limit = stored_settings.get("max_output_tokens")
        has_default_limit = self.max_output_tokens and self.explicit_max_output_tokens is None
        if keep_output_limit and stored_limit and has_default_limit:
            self.max_output_tokens = self._codec.max_output_tokens = stored_limit
            settings["max_output_tokens"] = stored_limit
        # The stored answers had the same replacement, and a resume cannot change the setting.
        self.provider_client.accepts_replaced_settings = True
        if has_open_batch_jobs:
            settings.pop("sent_instead", None)
        if "sent_instead" in stored_settings:
            settings.setdefault("sent_instead", stored_settings["sent_instead"])

    @override
    def connect(self, transport: Transport, simulator_url: str | None) -> None:
        base_url = simulator_url if self.needs_simulator else None
        self.provider_client.connect(transport, base_url=base_url)

    def create_endpoint(self, method: str, route: str) -> Endpoint:
        """Create an authenticated endpoint for `method` and `route` at the model's provider."""
        return self.provider_client.create_endpoint(method, route)

    def classify_failure(self, http_response: HttpResponse) -> Failure:
        """Classify the error in `http_response` of a batch call, which may quote any contract."""
        return self.provider_client.classify_failure(http_response, self._contract_texts)

    @override
    def describe_exceeded_limit(self, request: PreparedRequest) -> str | None:
        return describe_exceeded_capacity(
            self.provider_client.capacity,
            request.template.answer_schema,
            prompt_tokens=request.size // BYTES_PER_TOKEN,
            contract_tokens=len(request.body[1]) // BYTES_PER_TOKEN,
        )

    @override
    def format_request(self, request: PreparedRequest) -> str:
        base_url = self.manifest_entry.base_url or "SIMULATOR"
        return f"POST {base_url}/{self.route}\n{b''.join(request.body).decode()}"

    @override
    async def send_request(self, request: PreparedRequest, timing: Timing) -> Answer | Failure:
        provider_client = self.provider_client
        if provider_client.needs_verification and (failure := await self._verify_settings(timing)):
            return failure
        if request.template.format_revision != self._codec.format_revision:
            self._update_request_format(request)
        http_response = await provider_client.send(request.body, timing)
        if isinstance(http_response, Failure):
            return http_response
        format_revision = request.template.format_revision
        if provider_client.adapt_to_rejection(http_response, format_revision, timing):
            return await self.send_request(request, timing)
        return self.parse_response(http_response, request, timing)

    def parse_response(
        self, http_response: HttpResponse, request: PreparedRequest, timing: Timing
    ) -> Answer | Failure:
        """Interpret a response, whether it was received directly or in a batch job's results.

        Args:
            http_response: The response.
            request: The request that it answers, which receives its headers and stream timing.
            timing: The attempt's clock readings.
        """
        request.response_headers = http_response.headers
        answer_schema = request.template.answer_schema
        response = self.provider_client.parse_response(
            http_response,
            timing,
            confidential_texts=(request.text,),
            is_complete=answer_schema.is_valid_output,
        )
        if isinstance(response, Failure):
            return response
        if response.cause and self._is_checklist_too_long(response, request):
            message = f"{response.message} ({SPLIT_CHECKLIST_REMEDY})"
            return Failure(Cause.ACCOUNT, message, status=http_response.status)

        answer = self._adapter.build_answer(response, answer_schema)
        if response.time_to_first_token is not None:
            request.time_to_first_token = response.time_to_first_token
            request.token_timing = response.token_timing
        if self.provider_client.needs_truncation_check(response):
            return self._check_prompt_truncation(answer, response, request)
        return answer

    @override
    def _encode_contract(self, text: str) -> bytes:
        return self._encode_contract_cached(text)

    @override
    def _encode_prompt(self, prompt: TaskPrompt, answer_schema: AnswerSchema) -> BodyTemplate:
        check_enum_limit(answer_schema, self._codec.enforced_enum_limit)
        return self._codec.encode_template(self._adapter.build_request(prompt, answer_schema))

    async def _verify_settings(self, timing: Timing) -> Failure | None:
        """Check the settings at the server, and record in the manifest any that it replaces."""
        failure = await self.provider_client.verify_settings(timing)
        if failure is None and (substituted_settings := self._codec.get_substituted_settings()):
            self.manifest_entry.settings["sent_instead"] = substituted_settings
        return failure

    def _update_request_format(self, request: PreparedRequest) -> None:
        """Encode `request` again, and all later requests, in the codec's current format."""
        if self.format_revision != self._codec.format_revision:
            self.format_revision = self._codec.format_revision
            self.sends_schema = self._codec.sends_schema
            self._templates.clear()
        self._replace_prompt(request, request.template.prompt)

    def _is_checklist_too_long(self, response: ProviderResponse, request: PreparedRequest) -> bool:
        """Return whether the hypotheses, and not the contract, made the request too long."""
        return response.cause == Cause.TOO_LONG and self._codec.is_too_long_from_questions(
            state_bytes=len(request.body[1]), body_bytes=sum(map(len, request.body))
        )

    def _check_prompt_truncation(
        self, answer: Answer, response: ProviderResponse, request: PreparedRequest
    ) -> Answer | Failure:
        """Invalidate `answer` if its prompt was truncated. Return a failure if that is unclear."""
        prompt = request.template.prompt
        prompt_texts = (request.text, prompt.instructions, *prompt.hypotheses.values())
        truncation = self.provider_client.detect_prompt_truncation(response, prompt_texts)
        if truncation and truncation.is_certain:
            answer.labels = {}
            answer.cause = Cause.PROMPT_CUT
            answer.message = truncation.message
        elif truncation and answer.cause is None:
            return Failure(Cause.PROMPT_CUT, truncation.message, possibly_billed=True)
        return answer

    def _encode_empty_prompt(self) -> BodyTemplate:
        """Return the body of a request that has the model's settings and no task."""
        prompt = TaskPrompt(
            layout="checklist",
            instructions="",
            hypotheses={},
            requested=(),
            labels=self._prompt_builder.labels,
        )
        answer_schema = AnswerSchema({"": tuple(prompt.labels)}, unwrap=False)
        return self._codec.encode_template(self._adapter.build_request(prompt, answer_schema))

    def _build_stored_settings(self) -> dict[str, Any]:
        """Return the redacted settings that affect answers, which a resumed run must match."""
        settings = self.provider_client.settings
        stored_settings = drop_none(
            protocol=settings.protocol,
            reasoning=settings.reasoning,
            temperature=settings.temperature,
            top_p=settings.top_p,
            max_output_tokens=self.max_output_tokens,
            extra_body=settings.extra_body or None,
            quotes=self.requests_quotes or None,
            probabilities=self.requires_logprobs or None,
            schema=None if settings.schema or not self.is_generative else False,
            sent_instead=self._codec.get_substituted_settings() or None,
        )
        return redact_settings(stored_settings)


def _apply_simulator_defaults(model: Model) -> Model:
    """Fill in the protocol, prices and base URL of a `sim/…` model."""
    from contract_eval.simulator import get_profile  # Imports an HTTP server, which is slow.

    _, profile_name = split_model_id(model.id)
    model_profile = get_profile(profile_name)
    input_price = model_profile.input_price
    read_factor = model_profile.cache_read_factor
    write_factor = model_profile.cache_write_factor
    prices = Prices(
        input=input_price,
        output=model_profile.output_price,
        cache_read=None if read_factor == 1 else input_price * read_factor,
        cache_write=None if write_factor is None else input_price * write_factor,
    )
    return msgspec.structs.replace(
        model,
        protocol=model.protocol or model_profile.protocol,
        prices=model.prices or prices,
        base_url=model.base_url or _PENDING_SIMULATOR_URL,
    )
