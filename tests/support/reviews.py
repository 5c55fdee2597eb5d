"""Runs without gold labels, and simulated reviewers who know the true ones."""

import dataclasses
import subprocess
from contextlib import contextmanager
from functools import cache

from msgspec.structs import replace
from support.runs import build_command

from contract_eval.analysis.inputs.analysis_input import load_analysis_input
from contract_eval.analysis.inputs.audit_correction import attach_audit
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.review.audit_selection import flag_suspect_labels
from contract_eval.review.predictions import summarize_unlabelled_predictions
from contract_eval.review.sampling import draw_order
from contract_eval.review.stopping_rule import evaluate_stopping_rule
from contract_eval.store.audit_sample import AuditSample
from contract_eval.store.label_sample import match_sampling_order
from contract_eval.store.run import read_manifest
from contract_eval.store.run_directory import write_manifest
from contract_eval.store.source_loader import open_source, replace_data


def get_gold(data):
    """Return the gold labels of a manifest's data, by (contract, hypothesis)."""
    return {
        (contract_id, hypothesis): label
        for contract_id, entry in data.contracts.items()
        for hypothesis, label in entry.gold.items()
    }


def replace_gold(data, gold):
    """Return `data` with only the labels of `gold`, which is keyed by (contract, hypothesis)."""
    contracts = {
        contract_id: replace(entry, gold={}) for contract_id, entry in data.contracts.items()
    }
    for (contract_id, hypothesis), label in gold.items():
        contracts[contract_id].gold[hypothesis] = label
    return replace(data, contracts=contracts)


class ReviewReplay:
    """Simulates reviews of a labelled run in memory, as if it had no labels."""

    def __init__(self, source, models=None):
        source = open_source(source)
        model_names = models or list(source.manifest.models)
        self.data = source.manifest.data
        self.truth = get_gold(self.data)

        unlabelled_source = replace_data(source, replace_gold(self.data, {}))
        model_entries = {name: source.manifest.models[name] for name in model_names}
        unlabelled_source.manifest = replace(unlabelled_source.manifest, models=model_entries)
        self.unlabelled_source = unlabelled_source
        summaries = summarize_unlabelled_predictions(unlabelled_source)
        self.contested = {decision: summary.is_contested for decision, summary in summaries.items()}

        analysis_input = load_analysis_input([source], labels=None, paper=False)
        model_inputs = {name: analysis_input.models[name] for name in model_names}
        self.analysis_input = dataclasses.replace(analysis_input, models=model_inputs)
        self.matrices = {name: model.get_matrix("baseline") for name, model in model_inputs.items()}
        self.draw_order = cache(lambda seed: draw_order(self.contested, seed))

    def apply_labels(self, label_count, seed):
        """Return the data and its sample, once the first `label_count` decisions are labelled."""
        order = self.draw_order(seed)
        decisions = [(entry.contract, entry.hypothesis) for entry in order.entries[:label_count]]
        data = replace_gold(self.data, {decision: self.truth[decision] for decision in decisions})
        return data, match_sampling_order([order], data)

    def score_models(self, label_count, seed):
        """Return each model's answer matrix under the first `label_count` labels."""
        data, sample = self.apply_labels(label_count, seed)
        return [matrix.with_gold_labels(data, sample) for matrix in self.matrices.values()]

    def label_until_enough(self, seed, step=5):
        """Label until the stopping rule is met. Return the label count and the rule's decision."""
        decision_count = len(self.truth)
        for label_count in (*range(30, decision_count, step), decision_count):
            data, sample = self.apply_labels(label_count, seed)
            stopping_decision = evaluate_stopping_rule(self.analysis_input, data, sample)
            if stopping_decision.can_stop:
                break
        return label_count, stopping_decision


class AuditReplay(ReviewReplay):
    """Simulates audits in memory, by an auditor who gives the run's own gold labels."""

    def draw_audit_order(self, gold, seed):
        """Return the order of an audit, if the run had the labels `gold`."""
        source = replace_data(self.unlabelled_source, replace_gold(self.data, gold))
        return draw_order(flag_suspect_labels(source, gold), seed, ReviewKind.AUDIT)

    def audit_labels(self, gold, order, audit_size):
        """Audit the first `audit_size` decisions of `order`, if the run had the labels `gold`.

        Returns:
            Each model's matrix with the audit attached, and each one's matrix with the checked
            labels merely replaced.
        """
        data = replace_gold(self.data, gold)
        labels = {entry.key: self.truth[entry.key] for entry in order.entries[:audit_size]}
        audit = AuditSample(
            labels,
            changed_keys={key for key, label in labels.items() if gold[key] != label},
            sample=match_sampling_order([order], replace_gold(data, labels)),
        )
        replaced_data = replace_gold(data, gold | labels)
        matrices = self.matrices.values()
        return (
            [attach_audit(matrix.with_gold_labels(data, None), audit) for matrix in matrices],
            [matrix.with_gold_labels(replaced_data, None) for matrix in matrices],
        )


def remove_gold(run_directory):
    """Delete a run's gold labels, and return them by (contract, hypothesis)."""
    manifest = read_manifest(run_directory)
    gold = get_gold(manifest.data)
    manifest.data = replace_gold(manifest.data, {})
    write_manifest(run_directory, manifest)
    return gold


@contextmanager
def start_review(run_directory, *options):
    """Start `review` in a subprocess, and yield the process and the page's URL."""
    command = build_command("review", run_directory, "--no-browser", *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
