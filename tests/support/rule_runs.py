"""Write run directories from a rule `(trial, hypothesis) -> label`, for tests that need many.

A rule that returns None makes the whole reply invalid, and `PENDING` leaves the trial unanswered.
"""

from random import Random

from support.run_directories import list_trials, make_attempt, make_data_entry, write_run_files

from contract_eval.data.dataset import NLI_LABELS, Contract, Dataset
from contract_eval.designs import Baseline
from contract_eval.store.manifest import DesignEntry, Manifest, ModelEntry
from contract_eval.store.run import Run

RIGHT, WRONG, OTHER = NLI_LABELS
PENDING = "pending"
THREE_REPEATS = (Baseline(repeats=3),)
_MEAN_MARGIN = 0.84  # the standard normal's 80th percentile


def make_uniform_dataset(contract_count=12, hypothesis_count=8, labelled=True):
    """Return contracts c0, c1, … with hypotheses h0, h1, …, whose gold label is always `RIGHT`."""
    catalog = {f"h{index}": f"Hypothesis {index}." for index in range(hypothesis_count)}
    gold = dict.fromkeys(catalog, RIGHT) if labelled else {}
    contracts = (
        Contract(f"c{index}", f"Text {index}.", catalog, gold) for index in range(contract_count)
    )
    return Dataset("made", tuple(contracts))


def make_rule_wrong_on(*decisions, label=WRONG):
    """Return a rule that gives `label` on these (contract, hypothesis) pairs, and else `RIGHT`."""
    return lambda trial, hypothesis: label if (trial.contract, hypothesis) in decisions else RIGHT


def make_noisy_rule(noise, margin_seed, seed, margin_overrides=()):
    """Return a rule that is right on 80% of decisions, by a margin that each reply perturbs.

    Args:
        noise: The standard deviation of the perturbation.
        margin_seed: Seeds each decision's margin.
        seed: Seeds the perturbations.
        margin_overrides: Fixed margins, by (contract, hypothesis).
    """
    rng = Random(seed)
    margins = dict(margin_overrides)

    def choose_label(trial, hypothesis):
        decision = trial.contract, hypothesis
        if decision not in margins:
            margins[decision] = Random(f"{margin_seed}{decision}").gauss(_MEAN_MARGIN, 1)
        return RIGHT if margins[decision] + rng.gauss(0, noise) > 0 else WRONG

    return choose_label


def record_run(run_directory, models, data=None, designs=THREE_REPEATS, cost=0.01, latency=1.0):
    """Write a run of `models`, which is one rule or a dict of rules by name, and open it."""
    data = data or make_uniform_dataset()
    rules = models if isinstance(models, dict) else {"m": models}
    manifest = Manifest(data=make_data_entry(data), models={})
    attempts = []
    for name, rule in rules.items():
        entry = ModelEntry(provider="sim", id=name, simulated=True)
        manifest.models[name] = entry
        for design in designs:
            plan = design.plan(data, None)
            trials = list_trials(design, plan, manifest.data)
            entry.designs[design.name] = DesignEntry(plan, len(trials))
            for trial in trials:
                fields = {"cost": cost, "latency": latency} | _apply_rule(rule, trial)
                attempts.append(make_attempt(name, trial, **fields))
    write_run_files(run_directory, manifest, attempts)
    return Run(run_directory)


def _apply_rule(rule, trial):
    labels = {hypothesis: rule(trial, hypothesis) for hypothesis in trial.requested}
    if PENDING in labels.values():
        return {"status": "error", "cause": "server", "labels": {}, "cost": 0.0}
    if None in labels.values():
        return {"status": "invalid", "cause": "malformed", "labels": {}}
    return {"status": "ok", "labels": labels}
