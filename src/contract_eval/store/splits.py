"""The holdout of a run, and the view of recorded results that shows one split."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, get_args

from msgspec.structs import replace

from contract_eval.designs import DESIGNS
from contract_eval.errors import InputError
from contract_eval.store.manifest import DataEntry, DesignEntry, Manifest
from contract_eval.store.records import Attempt
from contract_eval.store.source import Source

Split = Literal["dev", "holdout", "all"]

_HASH_DIGITS = 13  # 52 bits, which a float holds exactly


def is_held_out(sha256: str, fraction: float) -> bool:
    """Return whether a holdout of `fraction` has the contract whose text has the hash `sha256`.

    The result depends on no other contract, and a larger holdout contains every smaller one.
    """
    return int(sha256[:_HASH_DIGITS], 16) < fraction * (1 << 4 * _HASH_DIGITS)


class SplitView:
    """A `Source` that has only the contracts of one split.

    The other contracts are absent from the data and the plans. An attempt at one of them is reduced
    to its model and its cost, so that totals of money stay complete.

    Attributes:
        path: The location of the results.
        manifest: The manifest, restricted to the split.
        whole: The unrestricted source.
        split: The name of the split.
    """

    def __init__(self, whole: Source, split: Split, hidden_ids: Collection[str]) -> None:
        """Create the view of `whole` that is named `split` and omits `hidden_ids`."""
        self.path = whole.path
        self.manifest = _restrict_manifest(whole.manifest, hidden_ids)
        self.whole = whole
        self.split = split

    def attempts(self) -> Iterator[Attempt]:
        """Iterate over the attempts of the split, and over the costs of the others."""
        hidden_contracts = self.manifest.data.hidden_contracts
        for attempt in self.whole.attempts():
            yield _reduce_to_cost(attempt) if attempt.contract in hidden_contracts else attempt


def get_split(source: Source) -> Split | None:
    """Return the split that `source` shows, or None if no holdout applies to it."""
    return source.split if isinstance(source, SplitView) else None


def select_split(sources: Sequence[Source], split: Split | None) -> list[Source]:
    """Restrict `sources` to one split, under the largest holdout that any of them has.

    Args:
        sources: Open sources, which are read together.
        split: `dev` for the contracts that are not held out, `holdout` for those that are, or
            `all`. None keeps the split that a source already shows, and is otherwise `dev`.

    Raises:
        InputError: `split` is unknown, or is `holdout` where no contract is held out.
    """
    if split is not None and split not in get_args(Split):
        raise InputError(f"unknown split {split!r}: use dev, holdout or all")
    if split is None:
        split = next((source.split for source in sources if isinstance(source, SplitView)), "dev")
    fraction = max((source.manifest.holdout for source in sources), default=0.0)
    if not fraction:
        if split == "holdout":
            raise InputError(
                f"{' and '.join(str(source.path) for source in sources)}: no contract is held out; "
                "omit --split, or start a run with --holdout FRACTION"
            )
        return list(sources)
    held_out_ids = _find_held_out_ids(sources, fraction)
    views: list[Source] = []
    for source in sources:
        whole = source.whole if isinstance(source, SplitView) else source
        contract_ids = whole.manifest.data.contracts.keys()
        hidden_ids = {
            "dev": contract_ids & held_out_ids,
            "holdout": contract_ids - held_out_ids,
            "all": set[str](),
        }[split]
        if (
            get_split(source) == split
            and hidden_ids == source.manifest.data.hidden_contracts.keys()
        ):
            views.append(source)  # it may have label overrides, which `whole` lacks
            continue
        if contract_ids and hidden_ids == contract_ids:
            raise InputError(f"{source.path} has no contract in the {split} split: use --split all")
        view = SplitView(whole, split, hidden_ids)
        view.manifest.holdout = fraction
        views.append(view)
    return views


def _find_held_out_ids(sources: Sequence[Source], fraction: float) -> set[str]:
    """Return the held-out ids. Imported results may lack hashes, which another source supplies."""
    held_out_ids: set[str] = set()
    for source in sources:
        data = source.manifest.data
        held_out_ids.update(
            contract_id
            for contract_id, contract in (data.contracts | data.hidden_contracts).items()
            if contract.sha256 and is_held_out(contract.sha256, fraction)
        )
        if get_split(source) == "dev":
            held_out_ids.update(data.hidden_contracts)
        elif get_split(source) == "holdout":
            held_out_ids.update(data.contracts)
    return held_out_ids


def _restrict_manifest(manifest: Manifest, hidden_ids: Collection[str]) -> Manifest:
    data = manifest.data
    models = {}
    for model_name, model in manifest.models.items():
        designs = {
            design_name: _restrict_design(design_name, entry, data, hidden_ids)
            for design_name, entry in model.designs.items()
        }
        nonempty_designs = {name: entry for name, entry in designs.items() if entry.plan.panel}
        models[model_name] = replace(model, designs=nonempty_designs)
    contracts = {}
    hidden_contracts = {}
    for contract_id, contract in data.contracts.items():
        if contract_id in hidden_ids:
            hidden_contracts[contract_id] = replace(contract, gold={}, evidence={}, sentences=())
        else:
            contracts[contract_id] = contract
    data = replace(data, contracts=contracts, hidden_contracts=hidden_contracts)
    return replace(manifest, data=data, models=models)


def _restrict_design(
    design_name: str, entry: DesignEntry, data: DataEntry, hidden_ids: Collection[str]
) -> DesignEntry:
    def drop_hidden[T](by_contract: dict[str, T]) -> dict[str, T]:
        return {key: value for key, value in by_contract.items() if key not in hidden_ids}

    design = DESIGNS[design_name]() if entry.is_built_in(design_name) else entry.listed
    plan = replace(entry.plan, panel=drop_hidden(entry.plan.panel))
    hidden_trial_count = sum(
        1
        for contract_id in entry.plan.panel
        if design and contract_id in hidden_ids
        for _ in design.trials(entry.plan, contract_id, tuple(data.get_hypotheses(contract_id)))
    )
    return replace(
        entry,
        plan=plan,
        trials=entry.trials - hidden_trial_count,
        removed=drop_hidden(entry.removed),
    )


def _reduce_to_cost(attempt: Attempt) -> Attempt:
    """Return a record that has the cost of `attempt`, and matches no planned trial."""
    return Attempt(
        model=attempt.model,
        trial="",
        design="",
        contract="",
        anchor=None,
        condition="",
        repeat=0,
        attempt=1,
        status="error",
        labels={},
        latency=None,
        cost=attempt.cost,
        reused=attempt.reused,
    )
