"""Run every design on the bundled sample with simulated models, without API keys or network."""

import argparse
import shutil
import sys
import textwrap
from pathlib import Path

from contract_eval.cli.process import ExitCode
from contract_eval.cli.run_output import show_run

MODELS = ("sim/jev", "sim/steady", "sim/fickle", "sim/cheap")
_LINE_WIDTH = 80

EXAMPLE = "contract-eval demo --out runs/demo"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--out", metavar="DIR", default="runs/demo", help="the run directory (default: runs/demo)"
    )


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.data.loader import load_dataset
    from contract_eval.designs import DESIGNS
    from contract_eval.report.study_report import analyze
    from contract_eval.runner.api import run

    demo_run = run(load_dataset("sample"), MODELS, out=args.out, designs=DESIGNS, anchors=3)
    exit_code = show_run(demo_run)
    for finding in analyze(demo_run).findings:
        if finding.kind == "disagreement":
            print(
                textwrap.fill(f"What accuracy hides: {finding.text}", _LINE_WIDTH), file=sys.stderr
            )
    unlabelled_directory = _write_unlabelled_copy(demo_run.path)
    print(f"To try labelling: contract-eval review {unlabelled_directory}", file=sys.stderr)
    return exit_code


def _write_unlabelled_copy(run_directory: Path) -> Path:
    """Copy the run, without its gold labels, to a subdirectory, and return that directory."""
    from contract_eval.store.run import JOURNAL_FILENAME, read_manifest
    from contract_eval.store.run_directory import lock_run_directory, write_manifest

    manifest = read_manifest(run_directory)
    for contract in manifest.data.contracts.values():
        contract.gold = {}
        contract.evidence = {}
    copy_directory = run_directory / "unlabelled"
    with lock_run_directory(copy_directory):
        shutil.copyfile(run_directory / JOURNAL_FILENAME, copy_directory / JOURNAL_FILENAME)
        write_manifest(copy_directory, manifest)
    return copy_directory
