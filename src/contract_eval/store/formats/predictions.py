"""Import of results in the published study's `predictions.jsonl` format."""

import codecs
import os
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from contract_eval.causes import Cause
from contract_eval.data.dataset import NLI_LABELS, sort_ids
from contract_eval.data.files import expand_path
from contract_eval.designs import Plan, Trial
from contract_eval.designs.stability import CONDITIONS
from contract_eval.errors import InputError
from contract_eval.providers.pricing import Usage
from contract_eval.store.formats.predictions_schema import (
    COST_BASES,
    DESIGN_BY_STAGE,
    TRUNCATED_FINISH_REASON,
    PredictionRow,
    PredictionUsage,
)
from contract_eval.store.manifest import (
    ContractEntry,
    DataEntry,
    DesignEntry,
    Manifest,
    ModelEntry,
)
from contract_eval.store.records import Attempt

IMPORTED_PROVIDER = "imported"  # the provider of a model whose rows do not name one

_SOURCE_HINT = "pass a run directory or a predictions.jsonl file"


class _InvalidRowError(Exception):
    """A row is inconsistent with itself or with an earlier row."""


class PredictionsFile:
    """A `predictions.jsonl` file, read as a `Source`.

    The plans are inferred from the rows. A trial that a model's plan implies, and that has no row,
    is pending.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Validate the file at `path`, and infer its manifest.

        Raises:
            InputError: The file is unreadable or empty, or has an invalid row.
        """
        self.path = expand_path(path)
        builder = _ManifestBuilder()
        for line_number, row in self._iter_rows():
            try:
                _validate_row(row)
                builder.add_row(row)
            except _InvalidRowError as error:
                raise InputError(
                    f"{self.path}, line {line_number}: {error}; correct or remove the line"
                ) from None
        if not builder.models:
            raise InputError(f"{self.path} is empty: {_SOURCE_HINT}")
        self.manifest = builder.build_manifest(self.path.name)

    def attempts(self) -> Iterator[Attempt]:
        """Yield each row as an answer, followed by an error for each of its unpriced attempts."""
        for _, row in self._iter_rows():
            answer = _build_attempt(row)
            yield answer
            for _ in range(row.unpriced_attempts):
                yield msgspec.structs.replace(
                    answer, status="error", cause="unpriced", labels={}, cost=None, usage=None
                )

    def _iter_rows(self) -> Iterator[tuple[int, PredictionRow]]:
        """Yield the line number and the decoded row of each non-blank line."""
        decode = msgspec.json.Decoder(PredictionRow).decode
        line_number = 0
        try:
            with self.path.open("rb") as file:
                for line_number, line in enumerate(file, 1):
                    if not line.isspace():
                        yield line_number, decode(line.removeprefix(codecs.BOM_UTF8))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; pass a readable file") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self.path}, line {line_number} is not in the study's layout ({error}): "
                f"{_SOURCE_HINT}"
            ) from None

    def __repr__(self) -> str:
        """Return the class name and the path."""
        return f"PredictionsFile({str(self.path)!r})"


def _validate_row(row: PredictionRow) -> None:
    if row.stage == "anchor" and (row.anchor_id not in row.gold or row.condition is None):
        raise _InvalidRowError("an anchor row needs a `condition`, and its `anchor_id` in `gold`")
    scored_ids = tuple(row.gold) if row.stage == "baseline" else (row.anchor_id or "",)
    predictions = row.predictions or {}
    if row.valid and not all(map(predictions.get, scored_ids)):
        raise _InvalidRowError(
            "the row is marked valid, but `predictions` lacks a hypothesis that `gold` has"
        )


def _build_trial(row: PredictionRow) -> Trial:
    """Return the trial that `row` answers, without its hypothesis ids."""
    is_baseline = row.stage == "baseline"
    return Trial(
        design=DESIGN_BY_STAGE[row.stage],
        contract=str(row.document_id),
        visible=(),
        requested=(),
        condition="baseline" if is_baseline else (row.condition or ""),
        repeat=row.repeat or 0,
        anchor=None if is_baseline else row.anchor_id,
    )


def _build_attempt(row: PredictionRow) -> Attempt:
    trial = _build_trial(row)
    predictions = (row.predictions or {}) if row.valid else {}
    return Attempt(
        model=row.model_id,
        trial=trial.id,
        design=trial.design,
        contract=trial.contract,
        anchor=trial.anchor,
        condition=trial.condition,
        repeat=trial.repeat,
        attempt=1,
        status="ok" if row.valid else "invalid",
        labels={hypothesis_id: label for hypothesis_id, label in predictions.items() if label},
        latency=row.client_elapsed_seconds,
        usage=_convert_usage(row.usage),
        cost=row.cost_usd,
        cost_basis=COST_BASES.get(row.cost_basis),
        model_version=row.model_version,
        in_order=row.in_order,
        probabilities=row.probabilities,
        flags=row.flags,
        reused=row.reused,
        cause=_get_cause(row),
    )


def _get_cause(row: PredictionRow) -> str | None:
    if row.valid:
        return None
    if row.failure_type == TRUNCATED_FINISH_REASON:
        return Cause.TRUNCATED
    return row.failure_type or Cause.MALFORMED


def _convert_usage(usage: PredictionUsage | None) -> Usage | None:
    if usage is None or usage.input_tokens is None or usage.completion_tokens is None:
        return None
    cache_read = usage.cached_input_tokens or 0
    cache_write = (usage.cache_creation_5m_tokens or 0) + (usage.cache_creation_1h_tokens or 0)
    input_tokens = usage.input_tokens
    if usage.cache_creation_5m_tokens is not msgspec.UNSET:  # Anthropic's convention
        input_tokens += cache_read + cache_write
    return Usage(
        input=input_tokens,
        output=usage.completion_tokens,
        cache_read=cache_read,
        cache_write=cache_write,
        reasoning=usage.reasoning_tokens or 0,
    )


class _ManifestBuilder:
    """Infers from the rows the manifest that an equivalent run would have."""

    def __init__(self) -> None:
        self.models: dict[str, ModelEntry] = {}
        self._declared_labels: dict[str, str] = {}
        self._observed_labels: set[str | None] = set()
        self._answered_trials: set[tuple[str, str]] = set()  # (model name, trial id)
        # By contract id. Only a baseline row gives the whole checklist in its order.
        self._gold: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._baseline_gold: dict[str, dict[str, str | None]] = {}
        self._text_hashes: dict[str, str] = {}
        # By (model name, design name). A panel maps contract ids to an ordered set of anchors.
        self._panels: dict[tuple[str, str], dict[str, dict[str, None]]] = defaultdict(dict)
        self._repeat_counts: dict[tuple[str, str], int] = defaultdict(int)

    def add_row(self, row: PredictionRow) -> None:
        """Add `row`, or raise `_InvalidRowError` if it conflicts with an earlier row."""
        trial = _build_trial(row)
        if (row.model_id, trial.id) in self._answered_trials:
            raise _InvalidRowError(f"{row.model_id!r} answers the same trial on an earlier line")
        self._answered_trials.add((row.model_id, trial.id))
        self._add_gold(row, trial.contract)
        self._observed_labels.update(row.gold.values())
        if row.valid and row.predictions:
            self._observed_labels.update(row.predictions.values())
        if row.document_sha256:
            self._text_hashes[trial.contract] = row.document_sha256
        self._add_model(row)
        plan_key = row.model_id, trial.design
        anchors = self._panels[plan_key].setdefault(trial.contract, {})
        if trial.anchor is not None:
            anchors[trial.anchor] = None
        self._repeat_counts[plan_key] = max(self._repeat_counts[plan_key], trial.repeat + 1)

    def _add_gold(self, row: PredictionRow, contract_id: str) -> None:
        gold = self._gold[contract_id]
        has_conflict = any(
            gold.setdefault(hypothesis_id, label) != label
            for hypothesis_id, label in row.gold.items()
        )
        if row.stage == "baseline":
            first_gold = self._baseline_gold.setdefault(contract_id, row.gold)
            has_conflict = has_conflict or first_gold.keys() != row.gold.keys()
        if has_conflict:
            raise _InvalidRowError(
                f"`gold` differs from an earlier line's for contract {contract_id!r}"
            )

    def _add_model(self, row: PredictionRow) -> None:
        if row.model_id not in self.models:
            self.models[row.model_id] = ModelEntry(provider=IMPORTED_PROVIDER, id=row.model_id)
        model = self.models[row.model_id]
        model.simulated |= row.simulated
        if setup := row.setup:
            model.provider = setup.provider
            model.id = setup.id
            model.settings = setup.settings
            self._declared_labels |= setup.labels

    def build_manifest(self, dataset_name: str) -> Manifest:
        """Return the manifest for the rows added so far."""
        for (model_name, design_name), panel in self._panels.items():
            repeats = self._repeat_counts[model_name, design_name]
            plan_panel = {contract_id: tuple(anchors) for contract_id, anchors in panel.items()}
            anchor_count = sum(map(len, panel.values()))
            request_count = len(CONDITIONS) * anchor_count if anchor_count else len(panel)
            self.models[model_name].designs[design_name] = DesignEntry(
                plan=Plan(plan_panel, repeats), trials=request_count * repeats
            )
        return Manifest(data=self._build_data(dataset_name), models=self.models)

    def _build_data(self, dataset_name: str) -> DataEntry:
        catalog_indexes: dict[tuple[str, ...], int] = {}
        contracts = {}
        for contract_id in sort_ids(self._gold):
            gold = self._baseline_gold.get(contract_id, {}) | self._gold[contract_id]
            contracts[contract_id] = ContractEntry(
                sha256=self._text_hashes.get(contract_id),
                catalog=catalog_indexes.setdefault(tuple(gold), len(catalog_indexes)),
                gold={hypothesis_id: label for hypothesis_id, label in gold.items() if label},
            )
        return DataEntry(
            name=dataset_name,
            labels=self._build_label_set(),
            catalogs=[dict.fromkeys(hypothesis_ids, "") for hypothesis_ids in catalog_indexes],
            contracts=contracts,
        )

    def _build_label_set(self) -> dict[str, str]:
        observed_labels = sorted(label for label in self._observed_labels if label)
        labels = self._declared_labels
        if not labels and NLI_LABELS.keys() >= set(observed_labels):
            labels = NLI_LABELS
        return labels | {label: "" for label in observed_labels if label not in labels}
