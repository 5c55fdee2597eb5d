"""Resolution of `PATH#MODEL` arguments to the pairs of models to compare."""

import os
from contextlib import suppress
from typing import NamedTuple

from contract_eval.analysis.inputs.analysis_input import ModelInput, load_model_inputs
from contract_eval.analysis.inputs.matrix_layout import AnswerScope
from contract_eval.analysis.regression.id_mapping import IdMapping
from contract_eval.data.files import Paths, expand_path
from contract_eval.errors import InputError
from contract_eval.store.label_overrides import MissCosts, apply_label_overrides, open_with_labels
from contract_eval.store.manifest import DataEntry
from contract_eval.store.sheet_orders import attach_sheet_orders
from contract_eval.store.source import Source
from contract_eval.store.source_loader import SourceLike, open_sources, replace_data
from contract_eval.store.splits import Split


class ComparedModel(NamedTuple):
    """One side of a comparison: a model's name and recorded answers, and their source.

    The data of `source` has the new side's ids. `model_input` has the ids as they were recorded,
    and `id_mapping` translates those. `overridden_label_count` is the number of gold labels that
    label files changed.
    """

    source: Source
    name: str
    model_input: ModelInput
    id_mapping: IdMapping
    overridden_label_count: int = 0

    @property
    def data(self) -> DataEntry:
        """The source's contracts, checklists and gold labels."""
        return self.source.manifest.data


def load_model_pairs(
    old: SourceLike,
    new: SourceLike,
    *,
    labels: Paths | None,
    miss_costs: MissCosts | None,
    split: Split | None,
) -> list[tuple[ComparedModel, ComparedModel]]:
    """Load the (old, new) pairs of models to compare.

    If each side selects a single model, those two are paired. Otherwise models are paired by name,
    and a model that `new` lacks is paired with each of its prompt variants there.

    Args:
        old: A source, a path, or "PATH#MODEL".
        new: Likewise.
        labels: Files of gold labels that override and extend those of both sides.
        miss_costs: Costs by gold label that override and extend those of `new`.
        split: The contracts to compare. What either side holds out is held out on both.

    Raises:
        InputError: A source or model does not exist, the models cannot be paired by name, or both
            sides are the same.
    """
    old_location, old_name = _split_selector(old)
    new_location, new_name = _split_selector(new)
    old_source, stored_source = open_sources([old_location, new_location], split)
    name_pairs = _pair_names(
        old_source,
        _select_names(old_source, old_name),
        stored_source,
        _select_names(stored_source, new_name),
    )
    old_names = [name for name, _ in name_pairs]
    new_names = [name for _, name in name_pairs]
    is_one_source = old_source.path.resolve() == stored_source.path.resolve()
    if is_one_source and old_names == new_names:
        raise InputError(
            f"{old_source.path} is compared with itself: give another run, or two of its models "
            "as PATH#MODEL"
        )
    new_source = open_with_labels(stored_source, labels, miss_costs)
    paper = old_source.manifest.paper and new_source.manifest.paper  # as in a report of both
    if is_one_source:
        old_models = new_models = _load_models(old_source, old_names + new_names, paper=paper)
    else:
        old_models = _load_models(old_source, old_names, paper=paper)
        new_models = _load_models(new_source, new_names, paper=paper)

    new_data = new_source.manifest.data
    id_mapping = IdMapping(old_source.manifest.data, new_data)
    identity = IdMapping(new_data, new_data)
    old_source = id_mapping.map_source(old_source)
    overridden_count = _count_overridden_labels(old_source, stored_source, new_source)
    if labels and _has_other_checklist(old_source.manifest.data, new_data):
        # A file may have contracts or options that only `new` knows. It is then for `new` alone.
        with suppress(InputError):
            overrides = apply_label_overrides(old_source.manifest.data, labels, miss_costs=None)
            old_source = replace_data(old_source, overrides.data)
            old_source = attach_sheet_orders(old_source, overrides.sample_rows)
    return [
        (
            ComparedModel(old_source, old_name, old_models[old_name], id_mapping),
            ComparedModel(new_source, new_name, new_models[new_name], identity, overridden_count),
        )
        for old_name, new_name in name_pairs
    ]


def _has_other_checklist(old: DataEntry, new: DataEntry) -> bool:
    """Return whether a question may be rewritten, so that the labels of `new` miss `old`."""
    return (old.catalogs, old.playbooks) != (new.catalogs, new.playbooks)


def _count_overridden_labels(old: Source, stored: Source, labelled: Source) -> int:
    """Count the gold labels of `stored`, or else of `old`, that `labelled` has changed."""
    if labelled is stored:
        return 0
    old_contracts = old.manifest.data.contracts
    overridden_count = 0
    for contract_id, contract in labelled.manifest.data.contracts.items():
        gold = stored.manifest.data.contracts[contract_id].gold
        if contract_id in old_contracts:
            gold = old_contracts[contract_id].gold | gold
        overridden_count += sum(
            gold.get(id_, label) != label for id_, label in contract.gold.items()
        )
    return overridden_count


def _load_models(source: Source, names: list[str], *, paper: bool) -> dict[str, ModelInput]:
    """Load every requested label, since a change to an unscored one is a regression too.

    With `paper`, a reply that needed unwrapping is invalid.
    """
    manifest = source.manifest
    entries = {name: manifest.models[name] for name in names}
    return load_model_inputs(
        [source], manifest.data, entries, paper=paper, scope=AnswerScope.REQUESTED
    )


def _pair_names(
    old_source: Source, old_names: list[str], new_source: Source, new_names: list[str]
) -> list[tuple[str, str]]:
    """Return the (old, new) names to compare, from the names that each side selects."""
    if len(old_names) == len(new_names) == 1:
        return [(old_names[0], new_names[0])]
    name_pairs = [
        (old_name, new_name)
        for old_name in old_names
        for new_name in _find_counterparts(old_name, new_source, new_names)
    ]
    is_new_model_explicit = len(new_names) == 1 and len(new_source.manifest.models) > 1
    if name_pairs and (is_new_model_explicit or dict(name_pairs).keys() == set(old_names)):
        return name_pairs
    if name_pairs and len(new_names) > 1:
        missing_names = [name for name in old_names if name not in dict(name_pairs)]
        raise InputError(
            f"{new_source.path} lacks {', '.join(map(repr, missing_names))}, which "
            f"{old_source.path} has: name one model to compare, as in "
            f"{old_source.path}#{name_pairs[0][0]}"
        )
    ambiguous_source = old_source if len(old_names) > 1 else new_source
    names = list(ambiguous_source.manifest.models)
    raise InputError(
        f"{ambiguous_source.path} holds several models ({', '.join(map(repr, names))}): "
        f"name one, as in {ambiguous_source.path}#{names[0]}"
    )


def _find_counterparts(old_name: str, new_source: Source, new_names: list[str]) -> list[str]:
    """Return `old_name` if it is in `new_names`, and otherwise its prompt variants among them."""
    if old_name in new_names:
        return [old_name]
    variants = {name: new_source.manifest.models[name].variant for name in new_names}
    return [name for name, variant in variants.items() if variant and variant.model == old_name]


def _select_names(source: Source, model_name: str | None) -> list[str]:
    """Return `model_name`, or every model of `source` if it is None."""
    names = list(source.manifest.models)
    if not names:
        raise InputError(f"{source.path} holds no model: run one first")
    if model_name is None:
        return names
    if model_name not in names:
        raise InputError(
            f"{source.path} has no model {model_name!r}: use one of {', '.join(map(repr, names))}"
        )
    return [model_name]


def _split_selector(selector: SourceLike) -> tuple[SourceLike, str | None]:
    """Split "PATH#MODEL". Both parts may contain "#", so PATH is the longest prefix that exists."""
    if not isinstance(selector, str | os.PathLike):
        return selector, None
    selector = os.fspath(selector)
    separator_indexes = [index for index in range(1, len(selector)) if selector[index] == "#"]
    candidates: list[tuple[str, str | None]] = [(selector, None)]
    candidates += [
        (selector[:index], selector[index + 1 :]) for index in reversed(separator_indexes)
    ]
    for path, model_name in candidates:
        if os.access(expand_path(path), os.F_OK):
            return path, model_name
    return candidates[-1]  # opening it reports that the path does not exist
