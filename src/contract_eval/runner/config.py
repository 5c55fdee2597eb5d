"""The options of a study or a load test, and their validation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, cast

import msgspec

from contract_eval.data.costs import resolve_miss_costs
from contract_eval.data.dataset import Dataset
from contract_eval.data.files import StrPath
from contract_eval.data.validation import validate_dataset
from contract_eval.designs import Design
from contract_eval.designs.trial import SampleSize
from contract_eval.engine.limits.config import Limits
from contract_eval.engine.retry import Retry
from contract_eval.engine.validation import require_budget, require_known_options, require_positive
from contract_eval.errors import InputError
from contract_eval.providers.registry import PROVIDERS, SIMULATED_PROVIDER
from contract_eval.store.run import Run
from contract_eval.task.models import ModelSpecs
from contract_eval.task.prompt_variants import name_prompts


class RunOptions(TypedDict, total=False):
    """The keyword options of `run`. An option that is omitted or None takes its default.

    Attributes:
        designs: The designs to run, as names or `Design` objects. Default: baseline and stability.
        limit: Use only the first `limit` contracts. Default: all.
        panel: The number of contracts, or `"all"`, for each design other than the baseline.
            Default: up to 30.
        anchors: The number of hypotheses per contract, or `"all"`, that are tested for stability.
            Default: 1.
        repeats: The number of times that each request is sent. Default: 3 for stability, and
            otherwise 1.
        quotes: Ask each model that supports it to quote the passages that support its labels.
        miss_costs: The cost of a false negative, by gold label. Default: 1.
        prompt: The task text, for the models that have no `prompt` of their own. The label
            definitions and the output format are appended to it. A list of texts, or a mapping of
            names to texts, makes a variant of each such model, named `MODEL@NAME`. A list's names
            are 1, 2 and so on, and None in place of a text is the default task.
        prompts: Complete instructions by design name, which replace the default ones.
        concurrency: The maximum number of requests in flight, shared by each provider's models.
        rpm: The maximum requests per minute, shared by each provider's models.
        tpm: The maximum tokens per minute, shared by each provider's models.
        limits: `concurrency`, `rpm` and `tpm` by provider name. The lower value applies if the
            option of the same name is also set.
        budget: The cost limit in USD for the whole run directory, over all models and invocations.
        timeout: The timeout of each attempt in seconds. Default: 900.
        retry: The number of attempts per request, their backoff, and the longest outage to wait
            for. Default: `Retry()`.
        batch: Use the providers' batch APIs, which cost half and can take up to a day.
        collect_batches: Wait for the open batch jobs of every model in the run directory, record
            their results, and send nothing. The data and the models need not match the jobs'.
        cancel_batches: As `collect_batches`, but cancel the jobs that are still running.
        paper: Apply the published study's rules: one request in flight, no retries and no
            unwrapping of responses. Default: the value that the run directory started with.
        from_run: An earlier run directory, which is only read. `out` takes its gold labels,
            sampling order and holdout, and its answers to identical requests. It also supplies the
            defaults of `designs`, `miss_costs` and `paper`.
        keep_labels: The ids of the hypotheses that keep the labels of `from_run` although their
            wording changed.
        holdout: The fraction of the contracts to set aside, by a hash of their text. They are
            sent, and hidden from all results until `split="holdout"`. Default: the value of the
            run directory or of `from_run`, and otherwise 0.
        yes: Proceed without a budget even if the estimated cost exceeds 5 USD.
        quiet: Print no forecast and no progress.
    """

    designs: Iterable[str | Design] | None
    limit: int | None
    panel: SampleSize | None
    anchors: SampleSize | None
    repeats: int | None
    quotes: bool | None
    miss_costs: Mapping[str, float] | None
    prompt: str | Sequence[str | None] | Mapping[str, str | None] | None
    prompts: Mapping[str, str] | None
    concurrency: int | None
    rpm: float | None
    tpm: float | None
    limits: Mapping[str, Limits] | None
    budget: float | None
    timeout: float | None
    retry: Retry | None
    batch: bool | None
    collect_batches: bool | None
    cancel_batches: bool | None
    paper: bool | None
    from_run: StrPath | Run | None
    keep_labels: str | Iterable[str] | None
    holdout: float | None
    yes: bool | None
    quiet: bool | None


class RunSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The subset of `RunOptions` that a study file can also set."""

    designs: Any = None
    limit: int | None = None
    panel: SampleSize | None = None
    anchors: SampleSize | None = None
    repeats: int | None = None
    quotes: bool | None = None
    miss_costs: dict[str, float] | None = None
    prompt: str | list[str | None] | dict[str, str | None] | None = None
    prompts: dict[str, str] | None = None
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    limits: dict[str, Limits] | None = None
    budget: float | None = None
    timeout: float | None = None
    retry: Retry | None = None
    paper: bool | None = None
    batch: bool | None = None
    from_run: str | None = None
    keep_labels: str | list[str] | None = None
    holdout: float | None = None

    def list_retained_ids(self) -> list[str]:
        """Return the hypothesis ids in `keep_labels`, which may be a single id."""
        hypothesis_ids = self.keep_labels
        return [hypothesis_ids] if isinstance(hypothesis_ids, str) else list(hypothesis_ids or ())


class RunConfig(RunSettings, frozen=True):  # type: ignore[misc]
    """The validated, immutable arguments of one invocation.

    Attributes:
        command: The command-line options to store, which a later `run --from` takes as defaults.
    """

    data: Dataset
    models: ModelSpecs
    out: StrPath | None
    yes: bool | None = None
    quiet: bool | None = None
    collect_batches: bool | None = None
    cancel_batches: bool | None = None
    command: dict[str, Any] | None = None

    @property
    def closes_batches_only(self) -> bool:
        """Whether the invocation collects or cancels the open batch jobs, and sends nothing."""
        return bool(self.collect_batches or self.cancel_batches)

    @classmethod
    def from_options(
        cls, data: Dataset, models: ModelSpecs, out: StrPath | None, options: RunOptions
    ) -> Self:
        """Create a configuration from the arguments of `run`, with `miss_costs` merged into `data`.

        Raises:
            InputError: `data` is invalid, or an option is unknown or out of range.
        """
        require_known_options(options, RunOptions)
        if not isinstance(data, Dataset):
            raise InputError(
                f"`data` is a {type(data).__name__}, not a Dataset: pass it through load_dataset "
                "first"
            )
        validate_dataset(data)
        if miss_costs := options.get("miss_costs"):
            cost_overrides = resolve_miss_costs(miss_costs, data.every_label())
            data = msgspec.structs.replace(data, miss_costs=data.miss_costs | cost_overrides)
        config = cls(data=data, models=models, out=out, **_normalize_options(options))
        config._validate_limits()
        config._validate_chain_options()
        return config

    @classmethod
    def without_data(cls, models: ModelSpecs, out: StrPath | None, options: RunOptions) -> Self:
        """Create a configuration that has no contracts, which suffices to close batch jobs.

        Raises:
            InputError: An option is unknown or out of range.
        """
        require_known_options(options, RunOptions)
        config = cls(
            data=Dataset("none", ()), models=models, out=out, **_normalize_options(options)
        )
        config._validate_limits()
        return config

    def get_provider_limits(self, provider: str) -> Limits:
        """Return the lower of the global limits and `limits[provider]`, field by field."""
        global_limits = Limits(concurrency=self.concurrency, rpm=self.rpm, tpm=self.tpm)
        return global_limits.tightest((self.limits or {}).get(provider, Limits()))

    def get_prompt(self, prompt_name: str | None) -> str | None:
        """Return the task text named `prompt_name`, or the only one. None is the default task."""
        if isinstance(self.prompt, dict):
            return self.prompt.get(prompt_name or "")
        return cast(str | None, self.prompt)

    def _validate_chain_options(self) -> None:
        holdout = self.holdout
        is_number = isinstance(holdout, int | float) and not isinstance(holdout, bool)
        if holdout is not None and not (is_number and 0 <= holdout < 1):
            raise InputError(
                f"holdout must be at least 0 and below 1, such as 0.3, got {holdout!r}"
            )
        if self.keep_labels and self.from_run is None and not self.data.sample_rows:
            raise InputError(
                "--keep-labels applies to the labels of an earlier run or of a review sheet: add "
                "--from RUN, or omit it"
            )
        if isinstance(self.prompt, dict) and self.prompts:
            raise InputError(
                "`prompts` replaces the whole instructions, so the variants of `prompt` would not "
                "differ: keep one of them"
            )

    def _validate_limits(self) -> None:
        self.get_provider_limits(SIMULATED_PROVIDER)  # `Limits` validates its arguments
        require_positive("limit", self.limit)
        require_positive("timeout", self.timeout)
        require_budget(self.budget)
        for name in self.limits or {}:
            if name not in PROVIDERS and name != SIMULATED_PROVIDER:
                raise InputError(
                    f"`limits` names no provider: {name!r}; use {', '.join(PROVIDERS)}"
                )


def _normalize_options(options: RunOptions) -> dict[str, Any]:
    """Return `options` with `prompt`, `from_run` and `keep_labels` each in one form."""
    normalized: dict[str, Any] = dict(options)
    normalized["prompt"] = name_prompts(options.get("prompt"))
    if (from_run := options.get("from_run")) is not None:
        if not isinstance(from_run, str | os.PathLike | Run):
            raise InputError(f"`from_run` must be a run directory or a Run, got {from_run!r}")
        normalized["from_run"] = os.fspath(from_run.path if isinstance(from_run, Run) else from_run)
    if not isinstance(keep_labels := options.get("keep_labels"), str | None):
        normalized["keep_labels"] = list(keep_labels)
    return normalized
