"""Deciding the holdout of a run directory, and describing it in the plan."""

from contract_eval.analysis.formatting import format_count
from contract_eval.errors import InputError
from contract_eval.runner.plan.changed_input import make_changed_input_error
from contract_eval.runner.plan.lineage import Lineage
from contract_eval.runner.plan.preparation import PreparedRun
from contract_eval.store.splits import is_held_out


def set_holdout(prepared_run: PreparedRun, lineage: Lineage | None) -> None:
    """Store in the manifest the requested holdout, or else the stored or the inherited one.

    Raises:
        ResumeError: The run directory has answers, and a different holdout.
        InputError: Every contract would be held out.
    """
    manifest = prepared_run.manifest
    fraction = prepared_run.config.holdout
    if fraction is None:
        fraction = (lineage.defaults if lineage else manifest).holdout
    has_answers = any(model.answered_contracts for model in prepared_run.history.values())
    if has_answers and fraction != manifest.holdout:
        raise make_changed_input_error(
            prepared_run.run_directory,
            f"{prepared_run.run_directory} holds answers from before the holdout changed from "
            f"{manifest.holdout:g} to {fraction:g}",
        )
    manifest.holdout = float(fraction)
    contracts = prepared_run.data.contracts
    if fraction and all(is_held_out(contract.sha256, fraction) for contract in contracts):
        raise InputError(
            f"holdout={fraction:g} sets aside every contract ({len(contracts):,}), which leaves "
            "nothing to report on: lower it, or add contracts"
        )


def describe_holdout(prepared_run: PreparedRun, lineage: Lineage | None) -> list[str]:
    """Return the plan's sentences on the holdout, and on how it differs from the parent's."""
    fraction = prepared_run.manifest.holdout
    parent = lineage.parent if lineage else None
    parent_fraction = parent.manifest.holdout if parent else 0.0
    if not (fraction or parent_fraction):
        return []
    hashes = [contract.sha256 for contract in prepared_run.data.contracts]
    held_out_hashes = [sha256 for sha256 in hashes if is_held_out(sha256, fraction)]
    notes = []
    if fraction:
        notes.append(
            f"Holdout {fraction:g}: {len(held_out_hashes):,} of "
            f"{format_count(len(hashes), 'contract')}. They are sent, and their results are hidden "
            "until --split holdout."
        )
    if parent is None:
        return notes
    parent_hashes = {contract.sha256 for contract in parent.manifest.data.contracts.values()}
    moved_count = sum(
        is_held_out(sha256, fraction) != is_held_out(sha256, parent_fraction)
        for sha256 in hashes
        if sha256 in parent_hashes
    )
    moved_contracts = format_count(moved_count, "contract")
    if moved_count and fraction > parent_fraction:
        notes.append(
            f"Held out now, but visible in {parent.path}: {moved_contracts}. Edits made after "
            "seeing them can inflate the holdout's scores."
        )
    elif moved_count:
        notes.append(f"Held out in {parent.path}, and visible now: {moved_contracts}.")
    return notes
