"""The run that `from_run` names, and the defaults that a new run takes from it."""

import math
from collections import Counter
from pathlib import Path

import msgspec

from contract_eval.data.dataset import Dataset
from contract_eval.data.files import StrPath, expand_path
from contract_eval.designs import DESIGNS, Design, Plan, is_built_in
from contract_eval.errors import InputError
from contract_eval.runner.config import RunConfig
from contract_eval.runner.plan.manifest_update import get_stored_plan
from contract_eval.store.manifest import Ancestor, Manifest
from contract_eval.store.run import MANIFEST_FILENAME, PartialRunReader, Run, read_manifest


class Lineage(msgspec.Struct, frozen=True):
    """What a run with `from_run` starts from.

    Attributes:
        parent: The earlier run, or None if it is gone and the new run already descends from it.
        defaults: The manifest that supplies omitted options: the new run's own once it exists, so
            that a resume does not depend on the parent.
        is_resumed: Whether the output directory already descends from the parent.
    """

    parent: Run | None
    defaults: Manifest
    is_resumed: bool


def open_lineage(from_run: StrPath, out: StrPath | None) -> Lineage:
    """Open the run `from_run`, as the parent of the run directory `out`.

    Raises:
        InputError: `from_run` is `out`, is damaged, or is not the directory of a study.
    """
    parent_path = expand_path(from_run)
    output_path = expand_path(out) if out else None
    if output_path and output_path.resolve() == parent_path.resolve():
        raise InputError(
            f"--from and --out are both {parent_path}: choose a new output directory, or omit "
            "--from to resume"
        )
    if parent_path.is_file():
        raise InputError(
            f"--from takes a run directory, and {parent_path} is a file. Imported predictions "
            "record no requests, so none can be reused: omit --from, and use `compare` afterwards"
        )
    output_manifest = (
        read_manifest(output_path) if output_path and _has_manifest(output_path) else None
    )
    last_ancestor = (
        output_manifest.ancestors[-1] if output_manifest and output_manifest.ancestors else None
    )
    is_resumed = last_ancestor is not None and last_ancestor.path == str(parent_path.resolve())
    if output_manifest and is_resumed and not _has_manifest(parent_path):
        return Lineage(None, output_manifest, is_resumed=True)
    parent = Run(parent_path)
    if parent.manifest.load:
        raise InputError(f"{parent_path} holds a load test: --from takes the directory of a study")
    if last_ancestor and last_ancestor.started is not None:  # the parent may have been moved
        is_resumed = is_resumed or last_ancestor.started == _get_start_time(parent.manifest)
    defaults = output_manifest if output_manifest and is_resumed else parent.manifest
    return Lineage(parent, defaults, is_resumed)


def list_ancestors(parent: Run) -> list[Ancestor]:
    """Return the ancestors of `parent`, followed by `parent` with its cost so far."""
    manifest = parent.manifest
    costs = [
        attempt.cost for attempt in PartialRunReader(parent.path).attempts() if not attempt.reused
    ]
    unsettled_count = sum(
        model.unsettled_requests
        for invocation in manifest.sittings
        for model in invocation.models.values()
    )
    last_ancestor = Ancestor(
        path=str(parent.path.resolve()),
        spent_usd=math.fsum(filter(None, costs)),
        unpriced_count=costs.count(None) + unsettled_count,
        started=_get_start_time(manifest),
    )
    return [*manifest.ancestors, last_ancestor]


def inherit_options(config: RunConfig, defaults: Manifest) -> RunConfig:
    """Return `config` with the designs, miss costs and `paper` of `defaults` where it has none.

    A design that `config` gives by name takes its size and seed from `defaults`.
    """
    stored_designs = _restore_designs(defaults)
    designs = config.designs
    if designs is None:
        designs = list(stored_designs.values()) or None
    else:
        designs = [
            stored_designs.get(spec, spec) if isinstance(spec, str) else spec
            for spec in ([designs] if isinstance(designs, str) else designs)
        ]
    labels = config.data.every_label()
    miss_costs = config.data.miss_costs or {
        label: cost for label, cost in defaults.data.miss_costs.items() if label in labels
    }
    return msgspec.structs.replace(
        config,
        data=msgspec.structs.replace(config.data, miss_costs=miss_costs),
        designs=designs,
        paper=defaults.paper if config.paper is None else config.paper,
    )


def get_inherited_plans(lineage: Lineage, designs: list[Design], data: Dataset) -> dict[str, Plan]:
    """Return the parent's plans of the built-in `designs`, under the contract ids of `data`.

    A design that starts from one keeps the parent's panel and anchors, whatever was edited.
    """
    parent = lineage.parent.manifest if lineage.parent else lineage.defaults
    current_ids = {contract.id for contract in data.contracts}
    ids_by_hash = {contract.sha256: contract.id for contract in data.contracts}

    def get_current_id(old_id: str) -> str:
        sha256 = parent.data.contracts[old_id].sha256 or ""
        return old_id if old_id in current_ids else ids_by_hash.get(sha256, old_id)

    plans = {}
    for design in filter(is_built_in, designs):
        plan = get_stored_plan(parent, design.name)
        if plan and plan.seed == getattr(design, "seed", plan.seed):
            panel = {get_current_id(old_id): entry for old_id, entry in plan.panel.items()}
            plans[design.name] = msgspec.structs.replace(plan, panel=panel)
    return plans


def describe_outdated_gold(parent: Manifest, config: RunConfig) -> list[str]:
    """Return a warning for each reworded hypothesis whose old labels `config.data` supplies."""
    label_counts: Counter[str] = Counter()
    for contract in config.data.contracts:
        if old_contract := parent.data.contracts.get(contract.id):
            old_hypotheses = parent.data.get_hypotheses(contract.id)
            label_counts.update(
                hypothesis_id
                for hypothesis_id, label in contract.gold.items()
                if old_contract.gold.get(hypothesis_id) == label
                and old_hypotheses[hypothesis_id] != contract.hypotheses[hypothesis_id]
            )
    return [
        f"The wording of {hypothesis_id!r} changed, and this command's own data or --labels repeat "
        f"{count:,} of its old labels. They are used: check that they still apply."
        for hypothesis_id, count in label_counts.items()
        if hypothesis_id not in config.list_retained_ids()
    ]


def _restore_designs(manifest: Manifest) -> dict[str, Design]:
    """Return the built-in designs of `manifest`, with the options that their plans show."""
    names = dict.fromkeys(
        name
        for model in manifest.models.values()
        for name, entry in model.designs.items()
        if entry.is_built_in(name)
    )
    designs = {}
    for name in names:
        plan = get_stored_plan(manifest, name)
        if plan is None or not plan.panel:
            continue
        design = DESIGNS[name]()
        panel_size = len(plan.panel)
        if panel_size == len(manifest.data.contracts):  # it may have been limited by the data
            panel_size = max(panel_size, getattr(design, "panel", 0))
        options = {
            "panel": panel_size,
            "anchors": max(map(len, plan.panel.values())),
            "repeats": plan.repeats,
            "seed": plan.seed,
        }
        designs[name] = DESIGNS[name](
            **{option: value for option, value in options.items() if hasattr(design, option)}
        )
    return designs


def _has_manifest(directory: Path) -> bool:
    return (directory / MANIFEST_FILENAME).exists()


def _get_start_time(manifest: Manifest) -> float | None:
    """Return the start of the first invocation that is the run's own, if it has one."""
    start_times = (invocation.started for invocation in manifest.sittings if not invocation.reused)
    return next(start_times, None)
