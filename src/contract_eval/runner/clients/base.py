"""The interface through which the runner calls any model, and its cache of request templates."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from contract_eval.data.dataset import Contract, Dataset
from contract_eval.designs import Design, Trial
from contract_eval.engine.http.timing import Timing
from contract_eval.engine.http.transport import Transport
from contract_eval.engine.retry import Failure
from contract_eval.providers.pricing import Prices
from contract_eval.providers.protocols.base import BodyTemplate
from contract_eval.providers.redaction import Redactor
from contract_eval.providers.streaming import TokenTiming
from contract_eval.runner.config import RunConfig
from contract_eval.store.manifest import ModelEntry, PromptVariant
from contract_eval.task.answer import Answer
from contract_eval.task.answer_schema import AnswerSchema
from contract_eval.task.models import FunctionModel, Model
from contract_eval.task.prompt import PromptBuilder, TaskPrompt
from contract_eval.task.sizing import estimate_answer_tokens

BYTES_PER_TOKEN = 4

# Replaces the rest of an error message from the point where it quotes a contract.
CONTRACT_TEXT_MARKER = "[contract text]"

# The number of request templates, and of encoded contracts, that each client caches.
CACHE_SIZE = 512

# 48 bits, which a JavaScript number holds exactly.
_FINGERPRINT_BYTES = 6


class ClientOptions(msgspec.Struct, frozen=True):
    """The options that all clients of a run share.

    Attributes:
        config: The run's configuration.
        stream: Whether to request streamed responses.
        require_credentials: Whether missing credentials are an error. False for a dry run.
        prompt_name: The name of the run's prompt to use, if it has several.
    """

    config: RunConfig
    stream: bool
    require_credentials: bool
    prompt_name: str | None = None


class RequestTemplate(msgspec.Struct, frozen=True):
    """An encoded prompt, which can be combined with any contract.

    Attributes:
        prompt: Everything in the request except the contract.
        answer_schema: The validator of the answer.
        body: The bytes before and after the contract.
        fingerprint: A hash of `prompt`.
        sends_schema: Whether `body` uses structured output, and not a schema in the prompt.
        format_revision: The client's `format_revision` when `body` was encoded.
    """

    prompt: TaskPrompt
    answer_schema: AnswerSchema
    body: BodyTemplate
    fingerprint: int
    sends_schema: bool
    format_revision: int


class PreparedRequest(msgspec.Struct, gc=False):
    """One trial's request. Sending it sets the last three attributes.

    Attributes:
        template: The encoded prompt.
        contract: The trial's contract.
        text: The contract's text, after the trial's variant is applied.
        body: Three cached segments: the template's prefix, the contract, and the suffix.
        size: The bytes in `body`, or the characters in `text` for a function model.
        fingerprint: A hash of the prompt, and of `text` if a variant changed it.
        response_headers: The headers of the latest response.
        time_to_first_token: Seconds from the start of the attempt to a stream's first output.
        token_timing: The intervals between a stream's later tokens.
    """

    template: RequestTemplate
    contract: Contract
    text: str
    body: tuple[bytes, ...]
    size: int
    fingerprint: int
    response_headers: Mapping[str, str] | None = None
    time_to_first_token: float | None = None
    token_timing: TokenTiming | None = None


class ModelClient(ABC):
    """Prepares and sends one model's requests. Retries and limits are left to the runner.

    Attributes:
        name: The model's name in the run.
        manifest_entry: The redacted description of the model that the run stores.
        server_key: The provider and base URL. Models with the same key share limits.
        prices: The model's prices, if known.
        limits: The model's configured rate and concurrency limits.
        batch_requested: Whether the user asked for the provider's batch API.
        requests_quotes: Whether prompts ask for supporting passages.
        custom_instructions: Maps a design's name to text that replaces its whole instructions.
        is_generative: Whether the model generates text, and is not a typed-decision model.
        accepts_wrapped_answers: Whether to accept a wrapped answer. Set it before any request.
        is_local: Whether the model is self-hosted, and so takes one request at a time by default.
        is_in_process: Whether the model is a Python function.
        uses_reasoning: Whether the model may spend tokens on reasoning.
        max_output_tokens: The limit that is sent, or None for no limit.
        explicit_max_output_tokens: The limit that the user set, if any.
        reserves_max_output_tokens: Whether a request counts against the token rate limit with
            `max_output_tokens`, and not with the actual output.
        counts_output_tokens: Whether output counts against the token rate limit at all.
        sends_schema: Whether new requests use structured output.
        format_revision: Increases whenever a response changes how new requests are encoded.
        requires_logprobs: Whether responses must include log probabilities.
        route: The path of completion requests, below the base URL.
    """

    name: str
    manifest_entry: ModelEntry
    server_key: tuple[str, str | None]
    prices: Prices | None
    accepts_wrapped_answers = True
    is_local = False
    is_in_process = False
    uses_reasoning = False
    max_output_tokens: int | None = None
    explicit_max_output_tokens: int | None = None
    reserves_max_output_tokens = False
    counts_output_tokens = True
    sends_schema = True
    format_revision = 0
    requires_logprobs = False
    route = ""

    def __init__(
        self, model: Model | FunctionModel, options: ClientOptions, *, is_generative: bool = True
    ) -> None:
        """Combine the settings of `model` with the run's `options`. The model's take precedence.

        Raises:
            InputError: If the prompt is a file name, and not text.
        """
        config = options.config
        model_batch = model.batch if isinstance(model, Model) else None
        quotes = config.quotes if model.quotes is None else model.quotes
        run_instructions = {} if model.prompt else config.prompts or {}
        self.limits = model.limits
        self.is_generative = is_generative
        self.batch_requested = bool(config.batch if model_batch is None else model_batch)
        self.requests_quotes = bool(quotes) and is_generative
        self.custom_instructions = {**run_instructions, **model.prompts}
        self._prompt_builder = PromptBuilder(
            config.data,
            task=model.prompt or config.get_prompt(options.prompt_name),
            custom_instructions=self.custom_instructions,
            is_generative=is_generative,
            requests_quotes=self.requests_quotes,
        )
        self._templates: dict[object, RequestTemplate] = {}

    @property
    @abstractmethod
    def redactor(self) -> Redactor:
        """The filter for this model's secrets and for contract text."""

    @property
    def base_name(self) -> str:
        """The name that all prompt variants of the model share."""
        variant = self.manifest_entry.variant
        return variant.model if variant else self.name

    def rename_as_variant(self, prompt_name: str) -> None:
        """Give the model the name of its variant for the prompt `prompt_name`."""
        self.manifest_entry.variant = variant = PromptVariant(self.name, prompt_name)
        self.name = variant.name

    @abstractmethod
    def compute_digest(self) -> int:
        """Hash what a request's fingerprint and contract omit: its endpoint and its encoding."""

    def mask_secrets(self, text: str) -> str:
        """Return `text` with this model's secrets masked."""
        return self.redactor.mask_secrets(text)

    def build_instructions(self, design: Design) -> str:
        """Build the system prompt that this model receives in `design`."""
        return self._prompt_builder.build_instructions(design)

    def prepare_request(self, design: Design, contract: Contract, trial: Trial) -> PreparedRequest:
        """Build the request for `trial` of `design` on `contract`, from cached segments.

        Raises:
            InputError: If the model's provider cannot accept the request's schema.
        """
        template = self._get_template(design, contract, trial)
        text = contract.text
        fingerprint = template.fingerprint
        if trial.variant and trial.variant.text:
            text = trial.variant.text(text)
            fingerprint ^= hash_content(text.encode())
        prefix, suffix = template.body
        body = (prefix, self._encode_contract(text), suffix)
        size = sum(map(len, body)) or len(text)
        return PreparedRequest(template, contract, text, body, size, fingerprint)

    def add_cache_buster(self, request: PreparedRequest) -> None:
        """Prefix the instructions of `request` with a random token, to defeat prompt caching."""
        prompt = request.template.prompt
        instructions = f"[{secrets.token_hex(6)}]\n{prompt.instructions}"
        self._replace_prompt(request, msgspec.structs.replace(prompt, instructions=instructions))

    def compute_fingerprint(self, design: Design, contract: Contract, trial: Trial) -> int:
        """Hash the request for `trial` of `design` on `contract`.

        The hash omits the model's settings and the contract's text, which the manifest checks.
        """
        if trial.variant:
            return self.prepare_request(design, contract, trial).fingerprint
        return self._get_template(design, contract, trial).fingerprint

    def estimate_output_tokens(self, trial: Trial) -> int:
        """Estimate the output tokens of the answer to `trial`, including reasoning."""
        return estimate_answer_tokens(
            len(trial.requested),
            has_quotes=self.requests_quotes,
            uses_reasoning=self.uses_reasoning,
        )

    def describe_exceeded_limit(self, request: PreparedRequest) -> str | None:
        """Describe a size limit of the model that `request` probably exceeds, if there is one."""
        return None

    def fit_context_window(self, dataset: Dataset, designs: Sequence[Design]) -> None:
        """Size the context window for `dataset` and `designs`, if requests must specify one."""
        return

    def restore_settings(
        self,
        stored_settings: Mapping[str, Any],
        *,
        keep_output_limit: bool,
        has_open_batch_jobs: bool,
    ) -> None:
        """Continue with the settings of a resumed run, wherever the user has set none.

        Args:
            stored_settings: The settings in the run's manifest.
            keep_output_limit: Whether the stored `max_output_tokens` replaces the default.
            has_open_batch_jobs: Whether the model has open jobs, whose digests cover the settings.
        """
        return

    def count_abandoned_calls(self) -> int:
        """Return the number of calls that are still running after their timeout."""
        return 0

    @abstractmethod
    def connect(self, transport: Transport, simulator_url: str | None) -> None:
        """Prepare to send over `transport`. `simulator_url` is that of the run's own simulator."""

    @abstractmethod
    def format_request(self, request: PreparedRequest) -> str:
        """Return the exact content of `request` as text, for a dry run."""

    @abstractmethod
    async def send_request(self, request: PreparedRequest, timing: Timing) -> Answer | Failure:
        """Make one attempt at `request`, recording its phases in `timing`."""

    def _encode_contract(self, text: str) -> bytes:
        """Return the middle segment of the body. A model without a wire format has none."""
        return b""

    def _encode_prompt(self, prompt: TaskPrompt, answer_schema: AnswerSchema) -> BodyTemplate:
        """Return the outer segments of the body. A model without a wire format has none."""
        return BodyTemplate(b"", b"")

    def _get_template(self, design: Design, contract: Contract, trial: Trial) -> RequestTemplate:
        # Contracts that share their hypotheses and playbook objects share templates, unless the
        # variant derives the hypotheses from the contract.
        variant = trial.variant
        hypotheses_key = contract.id if variant and variant.hypotheses else id(contract.hypotheses)
        playbook_key = id(contract.playbook) if contract.playbook else None
        key = (trial.design, hypotheses_key, trial.visible, trial.requested, variant, playbook_key)
        template = self._templates.get(key)
        if template is None:
            if len(self._templates) >= CACHE_SIZE:
                self._templates.clear()
            template = self._templates[key] = self._build_template(design, contract, trial)
        return template

    def _build_template(self, design: Design, contract: Contract, trial: Trial) -> RequestTemplate:
        prompt = self._prompt_builder.build_prompt(design, contract, trial)
        answer_schema = prompt.build_answer_schema(unwrap=self.accepts_wrapped_answers)
        return RequestTemplate(
            prompt=prompt,
            answer_schema=answer_schema,
            body=self._encode_prompt(prompt, answer_schema),
            fingerprint=hash_content(msgspec.json.encode(prompt)),
            sends_schema=self.sends_schema,
            format_revision=self.format_revision,
        )

    def _replace_prompt(self, request: PreparedRequest, prompt: TaskPrompt) -> None:
        """Encode `request` again with `prompt`. Its fingerprint and size stay the same."""
        body = self._encode_prompt(prompt, request.template.answer_schema)
        request.template = msgspec.structs.replace(
            request.template,
            prompt=prompt,
            body=body,
            sends_schema=self.sends_schema,
            format_revision=self.format_revision,
        )
        request.body = (body.prefix, request.body[1], body.suffix)


def hash_content(content: bytes) -> int:
    """Return a 48-bit hash of `content`."""
    return int.from_bytes(blake2b(content, digest_size=_FINGERPRINT_BYTES).digest())
